"""A mitmproxy addon that gives a Chat provider the routes of every dialect. Clients send the provider's key.

UPSTREAM=https://api.deepseek.com/v1
mitmdump --mode reverse:https://api.deepseek.com -s examples/mitmproxy_addon.py

An addon can't write once the provider's connection has broken. The client's then breaks too, or gets
mitmproxy's own page with status 502.
"""

import os

from mitmproxy import http

from streamfsm import Gateway
from streamfsm.gateway import Head, Post, Run

gateway = Gateway(url=os.environ["UPSTREAM"], attempts=1)  # A flow is one request to the provider.
relays = {}


def drain(relay):
    """The `Post` or the `Head` that is due, if any, and the bytes for the client."""
    due, body = None, b""
    while relay.commands:
        command = relay.commands.popleft()
        if isinstance(command, Run):
            relay.done(command.job())
        elif isinstance(command, Post | Head):
            due = command
        elif isinstance(command, bytes):
            body += command
    return due, body


def request(flow):
    asked = flow.request
    if asked.method != "POST" or not gateway.takes("POST", asked.path.partition("?")[0]):
        return
    relay = gateway.open("POST", asked.path, asked.headers, asked.content)
    due, body = drain(relay)
    if isinstance(due, Post):
        flow.request, relays[flow.id] = http.Request.make("POST", due.url, due.content, due.headers), relay
        flow.request.host_header = due.url.split("/")[2]
    else:
        flow.response = http.Response.make(due.status, body, due.headers)


def responseheaders(flow):
    if not (relay := relays.get(flow.id)):
        return
    relay.head(
        flow.response.status_code, {name.lower(): value for name, value in flow.response.headers.items()}
    )
    head, opening = drain(relay)
    if head is None:  # An error's status, or a plain answer's, depends on the whole body.
        return

    def stream(data):
        nonlocal opening
        frames = relay.feed(data) if data else relay.end() or b""
        frames, opening = opening + frames + drain(relay)[1], b""
        return [frames] if frames else []  # mitmproxy would take b"" for the end of the body.

    flow.response.headers = http.Headers(**head.headers)
    if flow.client_conn.alpn != b"h2":
        flow.response.headers["transfer-encoding"] = "chunked"
    flow.response.stream = stream


def response(flow):
    if (relay := relays.pop(flow.id, None)) and not flow.response.stream:
        frames = relay.feed(flow.response.content)
        relay.end()
        head, body = drain(relay)
        flow.response = http.Response.make(head.status, frames + body, head.headers)


def error(flow):
    if relay := relays.pop(flow.id, None):
        relay.stop()
