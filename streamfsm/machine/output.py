"""What the client has been told so far, in no dialect. Nothing here decides an ending."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, Literal

from msgspec import Struct

from streamfsm.core.context import Context, ToolRef
from streamfsm.core.failure import OVER_LIMIT, StreamFault
from streamfsm.core.jsontext import merged
from streamfsm.core.limits import LARGEST_SIZE, Limits, Size
from streamfsm.core.notes import Note, NoteCode
from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.outcome import Usage
from streamfsm.machine.step import Step

ItemKind = Literal["reasoning", "text", "refusal", "call", "passthrough"]

# Why a model stopped. Any reason but CLEAN is also the reason of an incomplete outcome.
CLEAN = "stop"
LENGTH = "max_output_tokens"
FILTERED = "content_filter"
PAUSED = "pause_turn"  # a hosted tool's loop was suspended, and the answer with it

OTHER_LOGPROBS = "Logprobs of anything but text"
ITEM_COST = 256  # charged to the output limit, so that a flood of tiny items reaches it too
_NO_TOOL = ToolRef("")
_MOST_NOTES_A_CODE = 8  # so that a flood of one kind leaves room for the others
_LONGEST_MODEL: Size = 512  # some dialects repeat the name in every frame


class Citation(Struct, frozen=True):
    """A source that a span of the text refers to."""

    url: str
    title: str = ""
    start_index: int = 0
    end_index: int = 0
    raw_json: bytes = b""  # the JSON that it came as, for a client of the upstream's own dialect

    def fields(self) -> dict[str, Any]:
        return {
            "url": self.url,
            "title": self.title,
            "start_index": self.start_index,
            "end_index": self.end_index,
        }


class Delivery(StrEnum):
    """How much of an item the client has seen."""

    HIDDEN = auto()
    STREAMING = auto()  # Its deltas leave as they come.
    PARTLY_SENT = auto()  # A streamed call whose further arguments wait for its release.


_HIDDEN = Delivery.HIDDEN


class Item:
    """One run of reasoning, text or refusal, one call, or the JSON of what only one dialect can say."""

    def __init__(self, kind: ItemKind) -> None:
        self.kind = kind
        self.delivery: Delivery = _HIDDEN
        self.index: Size = -1  # Its place in the client's output, once it has one.
        self.id = ""  # The provider's own, where the client is to get that.
        self.status: Literal["in_progress", "completed", "incomplete"] = "in_progress"
        self.content = bytearray()  # UTF-8, since a list of deltas would cost many times their size
        # Of text: comma-separated JSON objects of token, logprob, bytes and top_logprobs.
        self.logprobs = bytearray()
        self.citations: list[Citation] = []
        self.phase: str | None = None
        # Of reasoning, or of a call until it is shown.
        self.opaque: list[ProviderState] = []
        # Of a call. Its content is its arguments.
        self.tool = _NO_TOOL
        self.call_id = ""
        self.extra: dict[str, Any] | None = None  # further fields, for a client of the upstream's own dialect
        self.sent: Size = 0  # The bytes of its arguments that have left, once it is PARTLY_SENT.

    def has_words(self) -> bool:
        return len(self.content) > 0 and not self.content.isspace()

    @property
    def text(self) -> str:
        return self.content.decode()


class Output:
    """One response's items, counts and notes, which the machines fill and the writer reads."""

    def __init__(
        self,
        context: Context,
        limits: Limits,
        token: str,
        clock: Callable[[], float],
        redact: Callable[[bytes], bytes],
        trace: Callable[[Step], object] | None = None,
    ) -> None:
        self.context = context
        self.trace = trace
        self.limits = limits
        self.token = token  # makes this answer's ids unique
        self.clock = clock
        self.created = int(clock())
        self.redact = redact  # for the upstream's bytes, before any are quoted
        self.remaining_bytes: Size = min(
            limits.max_output_bytes, LARGEST_SIZE
        )  # bytes left under the output limit
        self._limit: Size = self.remaining_bytes
        self.model = ""
        self.items: list[Item] = []
        self.calls: dict[str, Item] = {}  # those shown, by call id
        self.had_calls = False  # shown or not
        self.usage: Usage | None = None  # As the client is told it, with one prompt's input.
        self.envelope: dict[str, Any] = {}  # The provider's own id and top-level fields, where those pass.
        # What the state layer adds: fields that beat all others, items before the model's, and their cost.
        self.own_fields: dict[str, Any] = {}
        self.own_items: Size = 0  # After a search, the model's earlier turns count among them.
        self.own_usage: Usage | None = None
        self.stop_sequence: str | None = None
        self.details: dict[str, Any] = {}  # of the finish, for a client of the upstream's own dialect
        self.extras: Any = None  # The attempt's `Extras`, for such a client.
        self.notes: list[Note] = []

    def size(self) -> Size:
        return self._limit - self.remaining_bytes

    def count_bytes(self, size: Size) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            limit = self.limits.max_output_bytes
            raise StreamFault(OVER_LIMIT, f"The answer is larger than max_output_bytes ({limit}).")

    def note(self, path: str, code: NoteCode, message: str) -> None:
        """Each note is kept once, however many chunks repeat its cause."""
        alike = 0
        for note in self.notes:
            if note.code == code:
                if note.message == message and note.path == path:
                    return
                alike += 1
        if alike < _MOST_NOTES_A_CODE:
            self.notes.append(Note(path, code, message))

    def dropped(self, path: str, what: str) -> None:
        self.note(path, "output_dropped", f"{what} cannot be carried.")

    def with_own_usage(self, counts: dict[str, Any], standing: tuple[str, ...] = ()) -> dict[str, Any]:
        """A writer's counts, with whatever else an upstream of its dialect had in its usage.

        The `standing` ones, which providers sum in different ways, stay as a single attempt gave them.
        """
        if self.extras is None:
            return counts
        own, usage = self.extras.usage, merged(self.extras.usage, counts)
        for key in () if self.extras.is_joined else standing:
            if type(own.get(key)) is int:
                usage[key] = own[key]
        return usage  # type: ignore[no-any-return]

    def model_items(self) -> list[Item]:
        return self.items[self.own_items :] if self.own_items else self.items

    def hides_calls(self) -> bool:
        """Whether the model made calls, and the client has seen none of them."""
        return self.had_calls and not self.calls

    def model_name(self) -> str:
        return (self.model or self.context.model)[:_LONGEST_MODEL]

    def text_of(self, kind: ItemKind) -> str:
        return "".join([item.text for item in self.items if item.kind == kind])

    def citations(self) -> list[Citation]:
        """All citations, placed in the text of all messages joined."""
        placed, offset = [], 0
        for item in self.items:
            if item.kind == "text":
                placed += [
                    Citation(c.url, c.title, c.start_index + offset, c.end_index + offset)
                    for c in item.citations
                    if c.url
                ]
                offset += len(item.text)
        return placed

    def opaque_states(self) -> list[ProviderState]:
        """All opaque state with its reasoning, for clients that do not echo reasoning item by item."""
        return [
            ProviderState(state.dialect, state.data, "" if number else item.text, state.issuer)
            for item in self.items
            for number, state in enumerate(item.opaque)
        ]
