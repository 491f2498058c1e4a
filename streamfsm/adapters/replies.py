"""What a client is told when it gets no stream: an error, or a whole answer."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from streamfsm.core.failure import BROKEN, Failure, retry_headers
from streamfsm.dialects import find_dialect

if TYPE_CHECKING:
    from streamfsm.recovery import Recovery

_RETRY_HEADERS = ("retry-after", "x-should-retry")
_KEPT_HEADERS = (*_RETRY_HEADERS, "request-id", "x-request-id", "x-ratelimit-", "anthropic-ratelimit-")
_is_plain_header = re.compile(r"[a-z0-9_.-]+:[ -~]*").fullmatch


class PlainReply(NamedTuple):
    status: int
    body: dict[str, Any]
    headers: dict[str, str]


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The upstream's headers that a client has a use for. Names are in lower case."""
    return {n: v for n, v in headers.items() if n.startswith(_KEPT_HEADERS) and _is_plain_header(f"{n}:{v}")}


def error_headers(failure: Failure, headers: Mapping[str, str]) -> dict[str, str]:
    """Those headers, with the advice on retrying that suits the failure."""
    others = {name: value for name, value in headers.items() if not name.startswith(_RETRY_HEADERS)}
    return others | retry_headers(failure, headers)


def opens_stream(recovery: "Recovery") -> bool:
    """Whether the client gets a stream. It does once an upstream has accepted its request for one."""
    return bool(recovery.translator and recovery.exchange and recovery.exchange.stream)


def plain_reply(recovery: "Recovery", client: str, headers: dict[str, str]) -> PlainReply:
    """For a recovery that is over. SDKs take any 200 for a success, so an error never has it."""
    translator, exchange, outcome = recovery.translator, recovery.exchange, recovery.outcome
    assert outcome is not None
    failure = Failure(outcome.reason or BROKEN, outcome.message, outcome.http_status)
    if translator and exchange and not exchange.stream:
        body = translator.response()
    else:
        body = find_dialect(client).error_body(failure)
    if failure.status >= 400:
        headers = error_headers(failure, headers)
        if len(recovery.tried) > 1:  # Otherwise the SDKs' retries and ours would multiply.
            headers["x-should-retry"] = "false"
    return PlainReply(failure.status, body, headers)
