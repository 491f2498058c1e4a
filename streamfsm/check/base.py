"""What the four checkers share: faults, field access, and the rules on calls and endings."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from streamfsm.check.frames import Frame, Json, parse_object

T = TypeVar("T")
_TYPE_NAMES = {str: "a string", int: "an integer", list: "an array", dict: "an object"}
_SHORT = reprlib.Repr()
_SHORT.maxstring = 60
_SHORT.maxlevel = 2
#: A value from the stream, short and with its control characters escaped.
show = _SHORT.repr


@dataclass(frozen=True, slots=True)
class Fault:
    """One broken rule."""

    event: int  #: its place among the stream's events, from 1; 0 if there are none
    rule: str
    message: str
    effect: str  #: what real clients do about faults of this kind

    def __str__(self) -> str:
        return f"event {self.event}: {self.rule}: {self.message}"


class Checker(ABC):
    """The base of each dialect's rules.

    It reads one stream and never raises: a field of the wrong type is a fault, and then counts as empty.
    """

    #: Each rule of the dialect, and what its clients do when it is broken.
    EFFECTS: ClassVar[Mapping[str, str]]

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.number = 0
        self.ended_at: int | None = None
        self.succeeded = False  # whether a client takes the answer for a whole one
        self.has_error = False  # an error event came, whether or not it ended the stream
        self.said: list[str] = []  # the answer's text, as a client keeps it
        self.calls: list[tuple[str, str]] = []  # the name and arguments of each that a client may run
        self._released: list[tuple[int, str]] = []
        self._call_ids: set[str] = set()

    @staticmethod
    @abstractmethod
    def recognises(event: Json) -> bool:
        """Whether the event is plainly of this dialect."""

    @abstractmethod
    def on_event(self, event: Json, name: str | None) -> None: ...

    def on_done(self) -> None:
        if self.ended_at is None:
            self.fault("json", "[DONE] before the stream's ending")

    def on_comment(self) -> None:  # noqa: B027 (most clients skip comments)
        pass

    def on_eof(self) -> None:
        if self.ended_at is None:
            self.fault(
                "no-ending", "the stream stops with no ending" if self.number else "no SSE event found"
            )

    def run(self, frames: Iterable[Frame]) -> Self:
        for frame in frames:
            if frame.data is None:
                self.on_comment()
                continue
            self.number += 1
            if frame.is_done:
                self.on_done()
            elif frame.value is None:
                self.fault("json", f"not a JSON object: {show(frame.data.decode(errors='backslashreplace'))}")
            else:
                self.on_event(frame.value, frame.name)
        self.on_eof()
        if not self.succeeded:
            self.faults += self.released_calls("is released by an answer that does not finish")
        return self

    def released_calls(self, complaint: str) -> list[Fault]:
        """A fault for each whole call that was released."""
        effect = self.EFFECTS["early-call"]
        return [Fault(at, "early-call", f"{show(name)} {complaint}", effect) for at, name in self._released]

    def is_confirmed(self) -> bool:
        """Whether it finished, as a source. Gateways add the bare end marker to streams that were cut."""
        return self.succeeded

    def fault(self, rule: str, message: str, event: int | None = None) -> None:
        self.faults.append(Fault(self.number if event is None else event, rule, message, self.EFFECTS[rule]))

    def need(self, owner: Json, key: str, kind: type[T], rule: str = "field") -> T:
        value = owner.get(key)
        if type(value) is kind:
            return value
        found = show(value) if key in owner else "missing"
        self.fault(rule, f"`{key}` must be {_TYPE_NAMES[kind]}, and is {found}")
        return kind()

    def optional(self, owner: Json, key: str, kind: type[T], rule: str = "field") -> T:
        return kind() if owner.get(key) is None else self.need(owner, key, kind, rule)

    def objects(self, owner: Json, key: str, *, required: bool = True) -> list[Json]:
        values: list[Any] = (self.need if required else self.optional)(owner, key, list)
        found = [value for value in values if isinstance(value, dict)]
        if len(found) < len(values):
            self.fault("field", f"`{key}` must hold only objects")
        return found

    def need_counts(self, usage: Json, *keys: str) -> None:
        for key in keys:
            if self.need(usage, key, int, "usage") < 0:
                self.fault("usage", f"`{key}` is negative")

    def end(self, *, succeeded: bool) -> None:
        self.ended_at, self.succeeded = self.number, succeeded

    def claim_call_id(self, call_id: str) -> None:
        if call_id and call_id in self._call_ids:
            self.fault("call-id", f"two calls have the id {show(call_id)}")
        self._call_ids.add(call_id)

    def release_call(self, name: str, arguments: str | None = None) -> None:
        """From here a client may run the call. `arguments` is its JSON text, if it has that form."""
        self.calls.append((name, arguments or "{}"))
        if arguments is not None and parse_object(arguments) is None:
            self.fault("half-call", f"{show(name)} is released with the arguments {show(arguments)}")
        else:
            self._released.append((self.number, name))
