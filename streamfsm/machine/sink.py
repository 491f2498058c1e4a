"""Where an attempt's words go: through any filters, to the response."""

from typing import Any

from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import Item, ItemKind

# Where opaque state repeats the reasoning before it: an object, its key, and how many characters to add.
# The response fills them in, so that the text is held once.
Quotes = list[tuple[dict[str, Any], str, int]]
WrittenCalls = list[tuple[str, str]]  # names and arguments


class Lane:
    """Further deltas would reach `item` unchanged, unless they hold one of `stops`."""

    def __init__(self, item: Item, stops: bytes = b"", free_text: bool = False) -> None:
        self.item = item
        self.stops = stops
        self.free_text = free_text  # they are a custom tool's input, without its wrapper


class Sink:
    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        """A delta of reasoning, text or refusal."""
        raise NotImplementedError

    def logprobs(self, entries: bytes) -> None:
        """Those that came apart from their text."""
        raise NotImplementedError

    def opaque(self, state: Opaque, quotes: Quotes | None) -> None:
        raise NotImplementedError

    def boundary(self, phase: str | None) -> None:
        """What follows is a new item, even if of the same kind."""
        raise NotImplementedError

    def flush(self) -> None:
        """A call or the end comes next: send on what was held back."""

    def finish(self) -> WrittenCalls:
        """Like `flush`, for an answer that was vouched for. Returns the calls that its text held."""
        return []

    def lane(self, kind: ItemKind) -> Lane | None:
        """The way that further deltas of this kind would take, if the fast path may take it for them."""
        raise NotImplementedError

    def absorb(self, kind: ItemKind, text: str) -> None:
        """Take in the deltas that the fast path has sent down the lane."""
        raise NotImplementedError
