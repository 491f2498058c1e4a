"""What a relay asks of its driver. Besides these, a command may be bytes to write to the client."""

from typing import TYPE_CHECKING

from msgspec import Struct

from streamfsm.core.failure import Failure
from streamfsm.core.jobs import Run
from streamfsm.gateway.receipt import Receipt

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing

__all__ = ["Command", "Done", "Head", "Post", "Release", "Run"]


class Post(Struct, frozen=True):
    """Send this request after `delay` seconds, and report its response with `head`, `feed` and `end`."""

    url: str
    path: str  # The part of the URL after the provider's base.
    headers: dict[str, str]
    content: bytes | None  # None makes it a GET.
    delay: float = 0
    is_repeatable: bool = True  # It may be sent again if a kept connection turns out to be closed.
    outgoing: "Outgoing | None" = None  # The attempt that it is, if it asks a model.
    converted_from: bytes = b""  # With a first attempt, the body in the client's dialect, for a recording.

    def __repr__(self) -> str:
        return f"<Post {self.path}>"  # The URL and the headers may hold a key.


class Release(Struct, frozen=True):
    """Stop waiting for the last `Post` or `Run`, and report no more of it."""

    is_reusable: bool = False  # The answer was whole, so its connection may serve another request.
    failure: Failure | None = None


class Head(Struct, frozen=True):
    """Send the client this status and these headers."""

    status: int
    headers: dict[str, str]
    is_stream: bool


class Done(Struct, frozen=True):
    """The last command, given exactly once. `error` is what went wrong on our side, to log or to raise."""

    receipt: Receipt
    error: Exception | None = None


Command = Post | Release | Run | Head | bytes | Done
