"""Which call a tool-call fragment belongs to. Neither its `index` nor its `id` alone says."""

import msgspec
from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import UNPARSED_ARGUMENTS, arguments_object
from streamfsm.core.opaque import Opaque
from streamfsm.dialects.chat.chunks import Fragment, Function
from streamfsm.machine.answer import Item
from streamfsm.machine.custom_input import WRAPPER_CLOSE, WRAPPER_OPEN, wrap
from streamfsm.machine.table import ARGUMENTS, CALL, OPAQUE, Machine

_NO_FUNCTION = Function()


class _Slot(Struct, eq=False):
    id: str
    index: int | None
    name: str = ""
    call: Item | None = None  # None until the name comes
    ordinal: int = 0
    waiting: list[str] = []  # arguments that came before the name
    whole: bool = False  # it had no id, and came complete in one fragment


class CallFragments:
    __slots__ = ("_by_id", "_by_index", "_last", "_machine", "_wrapped")

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._by_index: dict[int | None, _Slot] = {}
        self._by_id: dict[str, _Slot] = {}
        self._last: _Slot | None = None
        self._wrapped: list[Item] = []

    def knows(self, fragment: Fragment) -> bool:
        return str(fragment.id) in self._by_id

    def feed(self, fragment: Fragment) -> str | None:
        """Returns the arguments if appending them is all that the fragment did, and would do again."""
        function = fragment.function or _NO_FUNCTION
        name, arguments = function.name or "", function.arguments
        verbatim = type(arguments) is str
        if custom := fragment.custom:
            name, arguments, verbatim = custom.name or "", wrap(custom.input or ""), False
        elif not verbatim:
            arguments = "" if arguments is None else msgspec.json.encode(arguments).decode()
        call_id = "" if fragment.id is None else str(fragment.id)
        if not (name or arguments or call_id or fragment.extra_content):
            return None

        machine = self._machine
        slot = self._find(fragment.index, call_id, name, arguments) or self._begin(fragment.index, call_id)
        self._last = slot
        call = slot.call
        repeatable = verbatim and call is not None and (not name or call_id != "")
        if call is None:
            if call_id and not slot.id:
                machine.answer.charge(len(call_id))
                slot.id = call_id
                self._by_id[call_id] = slot
            if not name:
                machine.answer.charge(len(arguments) + 64)
                slot.waiting.append(arguments)
                return None
            arguments = "".join(slot.waiting) + arguments
            call = self._open(slot, ToolRef(name, None, "custom" if custom else "function"), arguments)
        else:
            slot.whole = False
            if name and name != slot.name:
                machine.answer.note(
                    "tool_calls", "name_changed", f"A call to {slot.name!r} kept its first name."
                )
        if arguments:
            machine.send(ARGUMENTS, arguments, call)
        if fragment.extra_content:
            machine.send(
                OPAQUE, Opaque("chat", {"extra_content": fragment.extra_content, "call": slot.ordinal})
            )
            return None
        return arguments if repeatable and machine.current is call else None

    def close_wrappers(self) -> None:
        """The answer has finished, so the free text of its custom calls is whole."""
        while self._wrapped:
            self._machine.send(ARGUMENTS, WRAPPER_CLOSE, self._wrapped.pop())

    def _find(self, index: int | None, call_id: str, name: str, arguments: str) -> _Slot | None:
        slot = self._last if index is None else self._by_index.get(index)
        known = self._by_id.get(call_id)
        if slot is None:  # a new index: with a name, a new call even under a repeated id
            return None if name else known
        if known is not None and slot.id != call_id and (index is None or known.index == index):
            slot = known
        if not name:
            return slot
        if call_id and slot.id and call_id != slot.id:
            return None
        if slot.call is None:
            return slot
        if call_id and not slot.id and (slot.whole or name != slot.name):
            return None
        # With no ids to go by, a name after a complete call begins another.
        return None if slot.whole and (name != slot.name or arguments.lstrip().startswith("{")) else slot

    def _begin(self, index: int | None, call_id: str) -> _Slot:
        answer = self._machine.answer
        answer.admit_call()
        answer.charge(len(call_id))
        answer.nameless_calls += 1
        slot = self._by_index[index] = _Slot(call_id, index)
        if call_id:
            self._by_id[call_id] = slot
        return slot

    def _open(self, slot: _Slot, tool: ToolRef, arguments: str) -> Item:
        machine = self._machine
        machine.answer.nameless_calls -= 1
        slot.name, slot.ordinal, slot.waiting = tool.name, len(machine.answer.calls), []
        slot.whole = not slot.id and bool(arguments) and UNPARSED_ARGUMENTS not in arguments_object(arguments)
        slot.call = call = Item("call", tool=tool, call_id=slot.id)
        machine.send(CALL, call)
        if tool.kind == "custom":
            machine.send(ARGUMENTS, WRAPPER_OPEN, call)
            self._wrapped.append(call)
        return call
