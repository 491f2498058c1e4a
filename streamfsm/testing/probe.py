"""Playing broken and whole streams to a running proxy, and judging what its client gets."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from secrets import token_hex
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from streamfsm.check import Fault, read_stream
from streamfsm.check.base import show
from streamfsm.check.frames import parse_object
from streamfsm.core.limits import MIB
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import WIRES
from streamfsm.testing.provider import FakeProvider
from streamfsm.testing.trials import TOOL, TRIALS, Trial

PACE = 0.005  # so that the proxy reads the events one by one, as it would a model's
_LONGEST_ANSWER = MIB
_LONGEST_ERROR = 400
_SHORTEST_SECRET = 8
_CALL_RULES = ("half-call", "early-call")
_EFFECTS = {
    "hangs": "The client waits until its own time limit.",
    "not-asked": "The client gets an answer or an error that the provider had no part in.",
    "lost-answer": "The client reports an error, or asks and pays again, although the model finished.",
    "wrong-output": "The agent goes on with text or arguments that the model did not write.",
}


class ProxyNotReady(Exception):
    """The proxy cannot be reached, or does not ask the fake provider."""


class Delivery(NamedTuple):
    """What a client got."""

    stream: bytes
    error: str = ""  # an HTTP error, a broken connection, or a library's exception
    timed_out: bool = False


class Finding(NamedTuple):
    """How a proxy did on one stream."""

    title: str
    is_whole: bool  # whether the provider finished its answer
    ending: str  # "success", "failure", "http-error" or "none"
    faults: list[Fault]  # what it got wrong
    remarks: list[Fault]  # rules of the protocol that it broke besides
    source: bytes
    stream: bytes


def check_proxy(
    url: str,
    provider_port: int,
    *,
    client: str = "responses",
    model: str = "fake",
    key: str = "dummy",
    timeout: float = 30,
) -> list[Finding]:
    """Play every stream to the proxy at `url`, whose upstream is http://127.0.0.1:`provider_port`."""
    ask = asker(url, client, model, key, timeout)
    with FakeProvider(port=provider_port, pace=PACE) as provider:
        return list(play(ask, provider, client))


def play(ask: Callable[[], Delivery], provider: FakeProvider, client: str) -> Iterator[Finding]:
    """`ask` makes one streaming request of the proxy. Streams of other upstream dialects are left out."""
    asked = None
    for trial in TRIALS:
        if asked and trial.answer.dialect and (trial.answer.dialect != asked.dialect or not asked.stream):
            continue
        provider.answer_with(trial.answer)
        provider.requests.clear()
        delivery = ask()
        if provider.requests:
            asked = provider.requests[-1]
        elif asked is None:  # or a proxy that is set up wrongly would score for its errors
            said = delivery.error or show(delivery.stream.decode(errors="replace"))
            raise ProxyNotReady(f"The proxy never asked the provider at {provider.url}. It gave: {said}")
        source = trial.answer.serve(asked.dialect, asked.stream).body
        yield _judge(trial, source, delivery, client, was_asked=bool(provider.requests))


def _judge(trial: Trial, source: bytes, delivery: Delivery, client: str, was_asked: bool) -> Finding:
    seen = read_stream(delivery.stream, client)
    has_ended = seen.ended_at is not None or seen.has_error
    if seen.succeeded:
        ending = "success"
    elif has_ended:
        ending = "failure"
    else:
        ending = "http-error" if delivery.error else "none"
    faults = [fault for fault in seen.faults if fault.rule in _CALL_RULES]

    def fault(rule: str, message: str) -> None:
        faults.append(
            Fault(seen.ended_at or seen.number, rule, message, (_EFFECTS | dict(seen.EFFECTS))[rule])
        )

    if not was_asked:
        fault("not-asked", "the proxy did not ask the provider")
    elif delivery.timed_out and not has_ended:
        fault("hangs", "the answer does not end, although the provider's has")
    elif trial.whole is None:
        if ending == "success":
            fault("masked-ending", "it reports success, but the provider did not finish")
            faults += seen.released_calls("is released, although the provider did not finish")
        elif ending == "none":
            fault("no-ending", "the stream stops with no ending and no error")
    elif ending != "success":
        fault(
            "lost-answer", f"a whole answer does not end in success{delivery.error and ': '}{delivery.error}"
        )
    else:
        text, calls = trial.whole
        if (got := "".join(seen.said)) != text:
            fault("wrong-output", f"the text is {show(got)}, not {show(text)}")
        made = [(name, parse_object(arguments)) for name, arguments in seen.calls]
        if made != [(TOOL, json.loads(arguments)) for arguments in calls]:
            fault("wrong-output", f"the calls are {show(seen.calls)}, not {TOOL} with {show(calls)}")
    settled = {*_CALL_RULES, *(each.rule for each in faults), *["no-ending"] * bool(delivery.error)}
    remarks = [each for each in seen.faults if each.rule not in settled]
    return Finding(trial.title, trial.whole is not None, ending, faults, remarks, source, delivery.stream)


def asker(url: str, client: str, model: str, key: str, timeout: float) -> Callable[[], Delivery]:
    """A function that makes one streaming request with a tool, as a client of that dialect."""
    parts, wire = urlsplit(url), WIRES[find_dialect(client).name]
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(
            "the proxy's base URL must be an http or https URL, such as http://127.0.0.1:4000/v1"
        )
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the key holds a character that HTTP does not allow")
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    connect = partial(kind, parts.hostname, parts.port, timeout=timeout)
    headers = {"content-type": "application/json", wire.key_header: wire.key_prefix + key}
    headers |= wire.required_headers

    def ask() -> Delivery:
        path, body = _request(client, model, f"Tidy up the project. ({token_hex(4)})")  # no cache has this
        path = (parts.path.rstrip("/") or wire.base) + path
        with closing(connect()) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise ProxyNotReady(
                    f"No proxy answers at {connection.host}:{connection.port}: {error}"
                ) from None
            delivery = _post(connection, path, body, headers, time.monotonic() + timeout)
        stream, said, timed_out = delivery
        if len(key) >= _SHORTEST_SECRET:  # a proxy may quote a key that it refuses
            stream, said = stream.replace(key.encode(), b"[redacted]"), said.replace(key, "[redacted]")
        return Delivery(stream, said[:_LONGEST_ERROR], timed_out)

    return ask


def _post(
    connection: HTTPConnection, path: str, body: Any, headers: dict[str, str], deadline: float
) -> Delivery:
    stream = bytearray()
    try:
        connection.request("POST", path, json.dumps(body), headers)
        with connection.getresponse() as response:
            if response.status != 200:
                said = response.read(_LONGEST_ANSWER).decode(errors="replace")
                return Delivery(b"", f"HTTP {response.status} for POST {path}: {said!r}")
            while data := response.read1():
                stream += data
                # Keep-alives can go on for ever.
                if time.monotonic() > deadline or len(stream) > _LONGEST_ANSWER:
                    raise TimeoutError("timed out")
    except (OSError, HTTPException) as error:
        return Delivery(bytes(stream), f"{type(error).__name__}: {error}", isinstance(error, TimeoutError))
    return Delivery(bytes(stream))


def _request(client: str, model: str, prompt: str) -> tuple[str, dict[str, Any]]:
    schema = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
    tool = {"name": TOOL, "description": "Runs a command."}
    function, turn = tool | {"parameters": schema}, {"role": "user", "content": prompt}
    common = {"model": model, "stream": True}
    requests: dict[str, tuple[str, dict[str, Any]]] = {
        "responses": (
            "/responses",
            common | {"input": [{"type": "message", **turn}], "tools": [{"type": "function", **function}]},
        ),
        "chat": (
            "/chat/completions",
            common | {"messages": [turn], "tools": [{"type": "function", "function": function}]},
        ),
        "anthropic": (
            "/messages",
            common | {"max_tokens": 1024, "messages": [turn], "tools": [tool | {"input_schema": schema}]},
        ),
        "gemini": (
            f"/models/{quote(model)}:streamGenerateContent?alt=sse",
            {
                "contents": [{"role": "user", "parts": [{"text": prompt}]}],
                "tools": [{"functionDeclarations": [function]}],
            },
        ),
    }
    return requests[client]
