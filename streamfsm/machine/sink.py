"""Where an attempt's output goes: through any filters, to the response."""

from typing import Any

from streamfsm.core.limits import Size
from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.output import Citation, Item, ItemKind

# Where opaque state repeats the reasoning before it: an object, its key, and how many characters to add.
# The response fills them in, so that the text is held once.
ReasoningSpans = list[tuple[dict[str, Any], str, int]]
WrittenCalls = list[tuple[str, str]]  # names and arguments


class FastPathTarget:
    """The item that further deltas would reach unchanged, unless they hold one of the bytes in `stops`."""

    def __init__(self, item: Item, stops: bytes = b"", free_text: bool = False) -> None:
        self.item = item
        self.stops = stops
        self.free_text = free_text  # they are a custom tool's input, without its wrapper


class Sink:
    """What takes an attempt's output, other than its calls: a filter, or the response."""

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        """A delta of reasoning, text or refusal."""
        raise NotImplementedError

    def logprobs(self, entries: bytes) -> None:
        """Logprobs that came apart from their text."""
        raise NotImplementedError

    def cite(self, citation: Citation) -> None:
        raise NotImplementedError

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        raise NotImplementedError

    def passthrough(self, text: bytes) -> None:
        """A whole item that only the upstream's dialect can say, as JSON."""
        raise NotImplementedError

    def boundary(self, phase: str | None) -> None:
        """What follows is a new item, even if of the same kind."""
        raise NotImplementedError

    def flush(self) -> None:
        """A call or the end comes next: send on what was held back."""

    def begin_turn(self) -> None:
        """The model's next turn follows in the same response. Its text does not go on from the last."""

    def finish(self) -> WrittenCalls:
        """The upstream has finished its answer. Returns the calls that were written in its text."""
        return []

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        """The way that further deltas of this kind would take, if the fast path may take it for them."""
        raise NotImplementedError

    def absorb(self, kind: ItemKind, text: str) -> None:
        """Take in the deltas that the fast path has sent down the lane."""
        raise NotImplementedError

    # The rest only ask, and change nothing.

    def text_so_far(self) -> str:
        """The text and refusals that have passed this point, over all attempts."""
        raise NotImplementedError

    def held_size(self) -> Size:
        """About how many bytes of output are waiting between here and the client."""
        raise NotImplementedError

    def is_left_open(self) -> bool:
        """Whether the text stops inside a <think> block or inside a call's markup."""
        return False

    def holds_markup(self) -> bool:
        """Whether the text ends in a call's markup, whole or not."""
        return False

    def is_joined(self) -> bool:
        """Whether this attempt has gone on from what earlier ones sent, if there were any."""
        return True
