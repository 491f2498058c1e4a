"""What the upstream has said so far, in no dialect."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from streamfsm.core.context import Context, ToolRef
from streamfsm.core.failure import OVER_LIMIT, Failure, StreamFault
from streamfsm.core.limits import Limits
from streamfsm.core.notes import Note
from streamfsm.core.opaque import Opaque

Status = Literal["completed", "incomplete", "failed"]
ItemKind = Literal["reasoning", "text", "refusal", "call"]

# Why a model stopped. Any reason but CLEAN is also the reason of an incomplete outcome.
CLEAN = "stop"
LENGTH = "max_output_tokens"
FILTERED = "content_filter"

OTHER_LOGPROBS = "Logprobs of anything but text"
ITEM_COST = 256  # charged to the output limit, so that a flood of tiny items reaches it too
_MOST_NOTES = 100
_LONGEST_MODEL = 512  # some dialects repeat the name in every frame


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


class Outcome(Struct, frozen=True):
    """How a stream ended. `reason` is why it is incomplete, or the code of its error."""

    status: Status
    reason: str | None = None
    usage: Usage | None = None
    message: str = ""
    http_status: int = 200  # for the same answer without streaming


class Citation(Struct, frozen=True):
    url: str
    title: str = ""
    start_index: int = 0
    end_index: int = 0


class Item(Struct, eq=False):
    """One run of reasoning, text or refusal, or one call."""

    kind: ItemKind
    index: int = 0
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"
    content: bytearray = bytearray()  # UTF-8, since a list of deltas would cost many times their size
    # Of text: comma-separated JSON objects of token, logprob, bytes and top_logprobs.
    logprobs: bytearray = bytearray()
    citations: list[Citation] = []
    phase: str | None = None
    # Of reasoning.
    opaque: list[Opaque] = []
    # Of a call. Its content is its arguments.
    tool: ToolRef = ToolRef("")
    call_id: str = ""

    @property
    def text(self) -> str:
        return self.content.decode()


class Answer(Struct, eq=False):
    context: Context
    limits: Limits
    token: str  # makes this answer's ids unique
    clock: Callable[[], float]
    created: int
    room: int  # bytes left under the output limit
    model: str = ""
    items: list[Item] = []
    calls: dict[str, Item] = {}  # by call id
    nameless_calls: int = 0
    early_citations: list[Citation] = []  # sent before their text
    stop: str | None = None
    usage: Usage | None = None
    notes: list[Note] = []
    dropped_kinds: set[str] = set()

    def charge(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            limit = self.limits.max_output_bytes
            raise StreamFault(OVER_LIMIT, f"The answer is larger than max_output_bytes ({limit}).")

    def admit_call(self) -> None:
        limit = self.limits.max_calls
        if len(self.calls) + self.nameless_calls >= limit:
            raise StreamFault(OVER_LIMIT, f"The answer has more tool calls than max_calls ({limit}).")

    def note(self, path: str, code: str, message: str) -> None:
        """Each note is kept once, however many chunks repeat its cause."""
        note = Note(path, code, message)
        if len(self.notes) < _MOST_NOTES and note not in self.notes:
            self.notes.append(note)

    def dropped(self, path: str, what: str) -> None:
        if what not in self.dropped_kinds and len(self.notes) < _MOST_NOTES:
            self.dropped_kinds.add(what)
            self.note(path, "output_dropped", f"{what} cannot be carried.")

    @property
    def model_name(self) -> str:
        return (self.model or self.context.model)[:_LONGEST_MODEL]

    def said(self, kind: ItemKind) -> str:
        return "".join(item.text for item in self.items if item.kind == kind)

    def citations(self) -> list[Citation]:
        """All citations, placed in the text of all messages joined."""
        placed, offset = [], 0
        for item in self.items:
            if item.kind == "text":
                placed += [
                    Citation(c.url, c.title, c.start_index + offset, c.end_index + offset)
                    for c in item.citations
                ]
                offset += len(item.text)
        return placed

    def opaque_states(self) -> list[Opaque]:
        """All opaque state with its reasoning, for clients that do not echo reasoning item by item."""
        return [
            Opaque(state.dialect, state.data, "" if number else item.text)
            for item in self.items
            for number, state in enumerate(item.opaque)
        ]

    def has_substance(self) -> bool:
        return any(item.kind == "call" or item.text.strip() for item in self.items)

    def failed(self, failure: Failure) -> Outcome:
        return Outcome("failed", failure.code, self.usage, failure.message, failure.status)
