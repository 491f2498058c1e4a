"""The names that a caller spells out, as types, so that a type checker catches a typo."""

from enum import StrEnum, auto
from typing import Literal

DialectName = Literal["chat", "responses", "anthropic", "gemini"]


class Reason(StrEnum):
    """The values of `Outcome.reason` that streamfsm gives. Any other is a provider's own error code."""

    MAX_OUTPUT_TOKENS = auto()
    CONTENT_FILTER = auto()
    PAUSE_TURN = auto()
    INTERRUPTED = auto()
    UNKNOWN_FINISH = auto()
    STREAM_TRUNCATED = auto()
    INVALID_TOOL_CALL = auto()
    INVALID_UPSTREAM_STREAM = auto()
    UPSTREAM_ERROR = auto()
    UPSTREAM_REDIRECT = auto()
    SERVER_ERROR = auto()
    INVALID_REQUEST_ERROR = auto()
    INVALID_API_KEY = auto()
    CONTEXT_LENGTH_EXCEEDED = auto()
    RATE_LIMIT_EXCEEDED = auto()
    INSUFFICIENT_QUOTA = auto()
    LIMIT_EXCEEDED = auto()
    FILTER_FAILED = auto()
    CLIENT_DISCONNECTED = auto()
