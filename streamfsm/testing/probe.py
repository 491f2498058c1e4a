"""Playing broken and whole streams to a running proxy, and judging what its client gets."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from secrets import token_hex
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from streamfsm.check import Fault, read_stream
from streamfsm.check.base import show
from streamfsm.check.frames import parse_object
from streamfsm.core.limits import MIB
from streamfsm.core.text import suggestion
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import WIRES
from streamfsm.testing.provider import FakeProvider
from streamfsm.testing.trials import TOOL, TRIALS, Trial
from streamfsm.translator import Translator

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
    "wrong-status": "The client retries what can't succeed, or gives up on what could.",
    "lost-retry-after": "The client asks again too soon, and Codex ends its turn.",
    "unreadable-error": "The client has no message to show, and no code to act on.",
}


class ProxyNotReady(Exception):
    """The proxy cannot be reached, or does not ask the fake provider."""


class Delivery(NamedTuple):
    """What a client got."""

    stream: bytes
    error: str = ""  # an HTTP error, a broken connection, or a library's exception
    timed_out: bool = False
    status: int = 200  # With any other, `stream` is the error's body.
    retry_after: str | None = None


class Finding(NamedTuple):
    """How a proxy did on one stream."""

    title: str
    is_whole: bool  # whether the provider finished its answer
    ending: str  # "success", "failure", "http-error" or "none"
    faults: list[Fault]  # what it got wrong
    remarks: list[Fault]  # rules of the protocol that it broke besides
    source: bytes
    stream: bytes
    id: str = ""


def check_proxy(
    url: str,
    provider_port: int,
    *,
    client: str = "responses",
    model: str = "fake",
    key: str = "dummy",
    timeout: float = 30,
    only: Collection[str] = (),
) -> list[Finding]:
    """Play every stream, or `only` these ids, to the proxy at `url`.

    Its upstream is http://127.0.0.1:`provider_port`. This raises `ProxyNotReady` if it can't be tried.
    """
    ids = [trial.id for trial in TRIALS]
    for name in only:
        if name not in ids:
            raise ValueError(f"no stream has the id {name!r}.{suggestion(name, ids)}")
    ask = asker(url, client, model, key, timeout)
    # The first is always played, since it shows whether the proxy is ready and what it asks for.
    trials = [trial for trial in TRIALS if not only or trial.id in only or trial is TRIALS[0]]
    with FakeProvider(port=provider_port, pace=PACE) as provider:
        findings = [each for each in play(ask, provider, client, trials) if not only or each.id in only]
    if not findings:
        raise ValueError("none of these streams can be played to this proxy's upstream")
    return findings


def play(
    ask: Callable[..., Delivery], provider: FakeProvider, client: str, trials: Sequence[Trial]
) -> Iterator[Finding]:
    """`ask` makes one request of the proxy, and is given its kind unless that is "stream".

    Streams that the proxy's upstream could not send, in its dialect or its encodings, are left out.
    """
    asked = None
    for trial in trials:
        if asked and trial.answer.dialect and (trial.answer.dialect != asked.dialect or not asked.stream):
            continue
        if asked and trial.encoding not in asked.headers.get("accept-encoding", ""):
            continue
        provider.answer_with(trial.answer)
        provider.requests.clear()
        delivery = ask() if trial.request == "stream" else ask(trial.request)
        if provider.requests and trial.request == "stream":
            asked = provider.requests[-1]
        elif asked is None:  # or a proxy that is set up wrongly would score for its errors
            said = delivery.error or show(delivery.stream.decode(errors="replace"))
            raise ProxyNotReady(f"The proxy never asked the provider at {provider.url}. It gave: {said}")
        latest = provider.requests[-1] if provider.requests else asked
        source = trial.answer.serve(latest.dialect, latest.stream).body
        yield _judge(trial, source, delivery, client, bool(provider.requests) or trial.request == "malformed")


def _as_stream(trial: Trial, delivery: Delivery, client: str) -> bytes:
    """The checker reads streams, so a plain answer is made into one."""
    if delivery.status != 200:
        return b""
    if trial.request == "stream":
        return delivery.stream
    dialect = find_dialect(client).name
    return Translator(dialect, dialect).feed_response(delivery.stream)


def _http_faults(trial: Trial, delivery: Delivery) -> Iterator[tuple[str, str]]:
    status, statuses = delivery.status, trial.statuses
    if status != 200 and parse_object(delivery.stream.strip().strip(b"[]")) is None:
        yield "unreadable-error", f"its error is not JSON: {delivery.error}"
    # A failed stream tells a client of a 4xx or a 5xx too, but it can't say how long to wait.
    if statuses and status not in statuses and (status != 200 or trial.retry_after):
        wanted = f"{statuses[0]}" if len(statuses) == 1 else f"a {statuses[0] // 100}xx"
        yield "wrong-status", f"the status is {status}, not {wanted}"
    elif trial.retry_after and delivery.retry_after is None:
        yield "lost-retry-after", "the provider's Retry-After is lost"


def _judge(trial: Trial, source: bytes, delivery: Delivery, client: str, was_asked: bool) -> Finding:
    seen = read_stream(_as_stream(trial, delivery, client), client)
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
    if trial.is_http and was_asked:
        for rule, message in _http_faults(trial, delivery):
            fault(rule, message)
    settled = {*_CALL_RULES, *(each.rule for each in faults), *["no-ending"] * bool(delivery.error)}
    remarks = [
        # Here the ending is true and only its form is wrong, which must not read like the fault of that name.
        replace(each, rule="ending") if each.rule == "masked-ending" else each
        for each in seen.faults
        if each.rule not in settled
    ]
    is_whole = trial.whole is not None
    return Finding(trial.title, is_whole, ending, faults, remarks, source, delivery.stream, trial.id)


def asker(url: str, client: str, model: str, key: str, timeout: float) -> Callable[..., Delivery]:
    """A function that makes one request with a tool, as a client of that dialect."""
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

    def ask(kind: str = "stream") -> Delivery:
        prompt = f"Tidy up the project. ({token_hex(4)})"  # No cache has this.
        path, fields = _request(client, model, prompt, kind == "stream")
        body = json.dumps(fields)[: -1 if kind == "malformed" else None]
        path = (parts.path.rstrip("/") or wire.base) + path
        with closing(connect()) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise ProxyNotReady(
                    f"No proxy answers at {connection.host}:{connection.port}: {error}"
                ) from None
            delivery = _post(connection, path, body, headers, time.monotonic() + timeout)
        stream, said = delivery.stream, delivery.error
        if len(key) >= _SHORTEST_SECRET:  # a proxy may quote a key that it refuses
            stream, said = stream.replace(key.encode(), b"[redacted]"), said.replace(key, "[redacted]")
        return delivery._replace(stream=stream, error=said[:_LONGEST_ERROR])

    return ask


def _post(
    connection: HTTPConnection, path: str, body: str, headers: dict[str, str], deadline: float
) -> Delivery:
    stream = bytearray()
    try:
        connection.request("POST", path, body, headers)
        with connection.getresponse() as response:
            if response.status != 200:
                said = response.read(_LONGEST_ANSWER)
                error = f"HTTP {response.status} for POST {path}: {said.decode(errors='replace')!r}"
                return Delivery(said, error, False, response.status, response.getheader("retry-after"))
            while data := response.read1():
                stream += data
                # Keep-alives can go on for ever.
                if time.monotonic() > deadline or len(stream) > _LONGEST_ANSWER:
                    raise TimeoutError("timed out")
    except (OSError, HTTPException) as cause:
        return Delivery(bytes(stream), f"{type(cause).__name__}: {cause}", isinstance(cause, TimeoutError))
    return Delivery(bytes(stream))


def _request(client: str, model: str, prompt: str, stream: bool) -> tuple[str, dict[str, Any]]:
    schema = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
    tool = {"name": TOOL, "description": "Runs a command."}
    function, turn = tool | {"parameters": schema}, {"role": "user", "content": prompt}
    common = {"model": model, "stream": stream}
    verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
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
            f"/models/{quote(model)}:{verb}",
            {
                "contents": [{"role": "user", "parts": [{"text": prompt}]}],
                "tools": [{"functionDeclarations": [function]}],
            },
        ),
    }
    return requests[client]
