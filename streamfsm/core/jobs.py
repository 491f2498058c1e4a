"""Work that may take long, as a value that says where it can run."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

INLINE_BYTES = 1 << 19  # Work on less than this takes a millisecond or two, and a thread adds one more.


class Run(Struct, frozen=True):
    """A blocking job. Whoever runs it on an event loop sends it to a thread or another process."""

    job: Callable[[], Any]
    size: int = 0  # The bytes that it works on.
    waits: bool = False  # It waits for something, such as a store.
    is_picklable: bool = False  # So is its result, and it changes nothing.
    must_finish: bool = False  # It takes effect even if it is given up, so a client is told its result.

    @property
    def is_quick(self) -> bool:
        return not self.waits and self.size <= INLINE_BYTES
