"""How a response ended, and what it cost in tokens."""

from operator import add
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

Status = Literal["completed", "incomplete", "failed"]


class Usage(Struct, frozen=True):
    """Token counts. Cached tokens are part of the input, and reasoning tokens part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def summed(first: Usage, second: Usage) -> Usage:
    return Usage(*map(add, astuple(first), astuple(second)))


class Outcome(Struct, frozen=True):
    """How a stream ended. `reason` is why it is incomplete, or the code of its error.

    `usage` is the sum over all attempts. `usage_is_partial` says that one of several did not report its own.
    """

    status: Status
    reason: str | None = None
    usage: Usage | None = None
    message: str = ""
    http_status: int = 200  # for the same answer without streaming
    usage_is_partial: bool = False
