"""Hand a translator whatever an upstream answered: a stream, one JSON body, or an HTTP error."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

from streamfsm.core.failure import Failure, excerpt, read_failure, retry_headers
from streamfsm.translator import Translator

MAX_ERROR_BYTES = 1 << 16
SHUTTING_DOWN = "The proxy is shutting down."

_KEPT_HEADERS = (
    "retry-after",
    "request-id",
    "x-request-id",
    "x-should-retry",
    "x-ratelimit-",
    "anthropic-ratelimit-",
)
_PADDING = b" \t\r\n" + BOM_UTF8
_is_plain_header = re.compile(r"[a-z0-9_.-]+:[ -~]*").fullmatch
_TITLE = re.compile(rb"<title>([^<]{1,120})", re.IGNORECASE)


class Refused(Exception):
    """The request gets an error in place of an answer."""

    def __init__(self, failure: Failure, headers: dict[str, str] | None = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.headers = headers or {}


def http_failure(status: int, body: bytes) -> Failure:
    """What an HTTP answer that holds no model output means."""
    if 300 <= status < 400:
        return Failure(
            "upstream_redirect", f"The upstream redirected with HTTP {status}, which is not followed."
        )
    if body.lstrip(_PADDING).startswith(b"<"):
        title = _TITLE.search(body)
        page = excerpt(title[1].strip() if title else body)
        body = f"The upstream answered HTTP {status} with an HTML page: {page}".encode()
    return read_failure(body, status if 400 <= status < 600 else 502)


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The upstream's headers that a client has a use for. Names are in lower case."""
    return {n: v for n, v in headers.items() if n.startswith(_KEPT_HEADERS) and _is_plain_header(f"{n}:{v}")}


def error_headers(failure: Failure, headers: Mapping[str, str]) -> dict[str, str]:
    """Those headers, with the advice on retrying that suits the failure."""
    others = {n: v for n, v in headers.items() if not n.startswith(("retry-after", "x-should-retry"))}
    return others | retry_headers(failure, headers)


def whole_answer(translator: Translator) -> tuple[int, dict[str, Any]]:
    """The status and body for a client that does not stream. SDKs take any 200 for a success."""
    outcome = translator.outcome
    return outcome.http_status if outcome and outcome.status == "failed" else 200, translator.response()


def describe(error: BaseException) -> str:
    said = str(error).partition(": <")[0]  # aiohttp appends its parser's error, with a misleading 400
    return f"{type(error).__name__}: {said}".removesuffix(": ")


class Intake:
    """Tells a stream from a whole answer by its first byte, since providers mislabel both."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self._held = bytearray()
        self._first = b""
        self._streaming = False

    def feed(self, data: bytes) -> bytes:
        if self._streaming:
            return self._translator.feed(data)
        self._held += data
        self._first = self._first or data.lstrip(_PADDING)[:1]
        if self._first not in (b"", b"{", b"["):
            self._streaming = True
            data, self._held = bytes(self._held), bytearray()
            return self._translator.feed(data)
        if len(self._held) > (limit := self._translator.limits.max_output_bytes):
            return self._translator.fail(f"The upstream's answer is longer than {limit} bytes.")
        return b""

    def close(self, error: Exception | None = None) -> bytes:
        """The last frames, given what stopped the reading if it did not simply end."""
        if self._translator.outcome is not None:
            return b""
        if isinstance(error, Refused):
            code, message, status = error.failure
            return self._translator.feed_response(
                {"error": {"code": code, "message": message, "status": status}}
            )
        if error is not None:
            return self._translator.fail(f"The upstream connection broke: {describe(error)}")
        if self._first and not self._streaming:
            return self._translator.feed_response(bytes(self._held))
        return self._translator.close()
