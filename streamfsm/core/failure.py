"""What can go wrong, as a value and as the two exceptions that carry one."""

from collections.abc import Mapping
from math import ceil
from typing import Final, NamedTuple, Self

CONTEXT_OVERFLOW = "context_length_exceeded"
RATE_LIMIT = "rate_limit_exceeded"
QUOTA = "insufficient_quota"
SERVER_ERROR = "server_error"
INVALID_REQUEST = "invalid_request_error"
TRUNCATED = "stream_truncated"
BROKEN = "upstream_error"
UNREADABLE = "invalid_upstream_stream"
OVER_LIMIT = "limit_exceeded"
NO_THREADS = "thread_unsupported_request"  # Anthropic's SDK resends the whole history on this
UNUSABLE_CALL = "invalid_tool_call"
FILTER_FAILED: Final = "filter_failed"
MISMATCH = "attempt_mismatch"  # It stops a further attempt, and no client is told it.
INTERRUPTED = "interrupted"  # The client asked for the stop.

BAD_GATEWAY = 502
GATEWAY_TIMEOUT = 504

_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_DEFAULT_WAIT = 2


class Failure(NamedTuple):
    """An error as a client is told it, in no dialect."""

    code: str
    message: str
    status: int = BAD_GATEWAY
    retry_after: float | None = None  # The seconds for which the upstream asked to be left alone.


SHUTTING_DOWN = Failure(BROKEN, "The proxy is shutting down.", 503)
CLIENT_LEFT = Failure("client_disconnected", "The client left before the answer ended.", 499)
INTERNAL_ERROR = Failure(SERVER_ERROR, "The proxy failed.", 500)
# These codes steer our own steps, so no error of an upstream may keep one.
OWN_SIGNALS = (MISMATCH, INTERRUPTED, CLIENT_LEFT.code)


class StreamFault(Exception):
    """The exception that carries a stream's failure.

    Raised below the translator to end the stream as failed. It never reaches a caller.
    """

    def __init__(
        self, code: str, message: str, status: int = BAD_GATEWAY, retry_after: float | None = None
    ) -> None:
        self.failure = Failure(code, message, status, retry_after)


class ApiError(ValueError):
    """A request gets this error in place of an answer. `path` is the field at fault, if there is one.

    The public functions raise it as `RequestError`, which can also write it in a client's dialect.
    """

    def __init__(self, path: str, reason: str, status: int = 400, *, code: str = INVALID_REQUEST) -> None:
        super().__init__(path, reason, status)
        self.path = path
        self.failure = Failure(code, f"{path}: {reason}" if path else reason, status)
        self.headers: dict[str, str] = {}
        self.is_about_request = True  # If not, it tells of an upstream, of the store or of a stop.

    @classmethod
    def of(cls, failure: Failure, path: str = "", headers: Mapping[str, str] = {}) -> Self:
        """An error with exactly this failure's words, to be sent with these HTTP headers."""
        error = cls(path, failure.message, failure.status)
        error.failure, error.headers = failure, dict(headers)
        error.is_about_request = failure.code == INVALID_REQUEST
        return error

    @property
    def code(self) -> str:
        return self.failure.code

    @property
    def message(self) -> str:
        return self.failure.message

    @property
    def status(self) -> int:
        return self.failure.status

    def __str__(self) -> str:
        return self.message


def retry_headers(failure: Failure, sent: Mapping[str, str] = {}) -> dict[str, str]:
    """The headers that tell a client whether to try again and when, given those that the upstream `sent`."""
    if failure.code == QUOTA:  # Claude Code and the SDKs would retry a 429 that can never succeed.
        return {"x-should-retry": "false"}
    headers = {name: sent[name] for name in _RETRY_HEADERS if name in sent}
    if failure.status == 429 and "retry-after" not in headers:  # Without it, Codex ends the turn.
        wait = failure.retry_after
        headers["retry-after"] = str(_DEFAULT_WAIT if wait is None else max(ceil(wait), 1))
    return headers
