"""An upstream's HTTP response, whichever it is: a stream, one JSON body, JSON lines or an error."""

from collections.abc import Callable, Mapping
from enum import Enum

from streamfsm.core.failure import BROKEN, OVER_LIMIT, Failure
from streamfsm.core.upstream_errors import read_error
from streamfsm.translator import Translator
from streamfsm.wire.sniffing import BodyFormat, FormatSniffer, is_markup

_LONGEST_ERROR_BODY = 1 << 16
_NO_HEADERS: Mapping[str, str] = {}


class ResponseState(Enum):
    """What is being read of an upstream's response."""

    AWAITING_HEAD = "nothing yet"
    SNIFFING = "a 200 labelled text/html, which is Flask's default and so may still be a stream"
    ERROR_BODY = "a body that holds no answer"
    BUFFERING = "an answer that is not, or not yet, known to be an event stream"
    STREAM = "an event stream"
    DONE = "nothing more"


def ignore(data: bytes) -> bytes:
    """The `feed` of a response that is not being read."""
    return b""


class UpstreamResponse:
    """Reads one response. If it holds an answer, that goes to the translator that `accept` gives.

    Otherwise `refusal` is set when it is closed. `redact` sees an error before any of it is quoted.
    """

    __slots__ = (
        "_accept", "_redact", "_sniffer", "error_body", "feed", "headers", "refusal", "state", "status",
        "translator",
    )  # fmt: skip

    def __init__(self, accept: Callable[[], Translator], redact: Callable[[bytes], bytes]) -> None:
        self._accept: Callable[[], Translator] | None = accept
        self._redact = redact
        self._sniffer = FormatSniffer()
        self.state = ResponseState.AWAITING_HEAD
        self.status: int | None = None
        self.headers = _NO_HEADERS
        self.translator: Translator | None = None
        self.error_body = b""
        self.refusal: Failure | None = None
        # It takes the body's next bytes and returns the client's frames. A caller may keep it after `begin`.
        self.feed: Callable[[bytes], bytes] = ignore

    @property
    def wants_more(self) -> bool:
        """Whether the rest of the body is of use."""
        if self.translator is not None:
            return self.translator.stream.is_reading()
        is_open = self.state in (ResponseState.SNIFFING, ResponseState.ERROR_BODY)
        return is_open and len(self.error_body) < _LONGEST_ERROR_BODY

    def begin(self, status: int, headers: Mapping[str, str] = _NO_HEADERS) -> None:
        """The head has come. Headers are looked up in lower case."""
        if self.state is not ResponseState.AWAITING_HEAD:
            return
        self.status, self.headers = status, headers
        if not 200 <= status < 300:
            self._enter(ResponseState.ERROR_BODY)
        elif headers.get("content-type", "").lower().startswith("text/html"):
            self._enter(ResponseState.SNIFFING)
        else:
            self._enter(ResponseState.BUFFERING)

    def close(self, broke: Failure | None = None) -> bytes:
        """The body has ended, or the transport `broke`. Returns the client's frames."""
        state, translator = self.state, self.translator
        self._enter(ResponseState.DONE)
        if state is ResponseState.DONE:
            return b""
        if broke is not None:
            broke = broke._replace(message=self._redact(broke.message.encode(errors="replace")).decode())
        if translator is None:
            if self.status is None:
                self.refusal = broke or Failure(BROKEN, "There was no answer.")
            else:  # The status stands even if its body broke off.
                self.error_body = self._redact(self.error_body)
                self.refusal = read_error(self.error_body, self.status, self.headers)
            return b""
        if broke is not None:
            return translator.stream.fail(broke)
        rest = self._sniffer.close()
        if self._sniffer.form is BodyFormat.BODY:
            return translator.feed_response(rest)
        return translator.feed(rest) + translator.close() if rest else translator.close()

    def abandon(self) -> None:
        """Read no more, and tell the translator nothing."""
        self._enter(ResponseState.DONE)

    def _enter(self, state: ResponseState) -> None:
        """In a stream, `feed` is the translator's own, so that a chunk pays for no call here."""
        self.state, self.feed = state, self._feed
        if state is ResponseState.BUFFERING and self._accept is not None:
            self.translator = self._accept()
        elif state is ResponseState.STREAM and self.translator is not None:
            self.feed = self.translator.feed
        elif state is ResponseState.DONE:  # These two would keep this object for the garbage collector.
            self.feed, self._accept = ignore, None

    def _feed(self, data: bytes) -> bytes:
        if self.state is ResponseState.SNIFFING and (is_page := is_markup(data)) is not None:
            self._enter(ResponseState.ERROR_BODY if is_page else ResponseState.BUFFERING)
        if self.state is ResponseState.ERROR_BODY:
            self.error_body += data[: _LONGEST_ERROR_BODY - len(self.error_body)]
        if self.translator is None or self.state is ResponseState.DONE:
            return b""
        if self.state is ResponseState.STREAM:
            return self.translator.feed(data)
        return self._buffer(bytes(data), self.translator)

    def _buffer(self, data: bytes, translator: Translator) -> bytes:
        sniffer, limit = self._sniffer, translator.limits.max_output_bytes
        events = sniffer.feed(data)
        if sniffer.form is BodyFormat.SSE:
            self._enter(ResponseState.STREAM)
        elif len(sniffer.held) > limit:
            sniffer.held.clear()
            message = f"The upstream's answer is larger than max_output_bytes ({limit})."
            return translator.stream.refuse(Failure(OVER_LIMIT, message))
        return translator.feed(events) if events else b""
