"""Which call a tool-call fragment belongs to. Neither its `index` nor its `id` alone says.

Providers give every call index 0, or a new id with each fragment, or one id to two calls. So a fragment
begins a call if it has a name and also a new index, a new id, or a whole call before it. Otherwise it goes
on with the call at its index, and a name in it is either a repeat or the next piece of that call's name.

A gateway may also retry in mid-stream, which shows only as a new id on the chunks themselves. That id is
no proof, since some providers change it in every chunk, so it counts as a restart only where it had been
steady before, or where a call that was under way opens again:

    id=a  {"index": 0, "id": "c1", "function": {"name": "sh", "arguments": "{\\"cmd"}}
    id=b  {"index": 0, "id": "c1", "function": {"name": "sh", "arguments": "{\\"cmd"}}     a restart
"""

import msgspec

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import is_object
from streamfsm.dialects.chat.chunks import Fragment, Function
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call

_NO_FUNCTION = Function()


class _Slot:
    """One call that fragments are being added to."""

    def __init__(self, call: Call, id: str, index: int | None, completion: int) -> None:
        self.call = call
        self.id = id
        self.index = index
        self.completion = completion
        self.name = ""
        self.has_arguments = False
        self.whole = False  # it had no id, and came complete in one fragment


class CallFragments:
    """Sorts one answer's fragments into calls, and reports them to the attempt."""

    def __init__(self, attempt: Attempt, completion: int) -> None:
        self._attempt = attempt
        self._slots: list[_Slot] = []
        self._by_index: dict[int | None, _Slot] = {}
        self._by_id: dict[str, _Slot] = {}
        self._last: _Slot | None = None
        self._completion = completion  # how often the chunks' id has changed
        self._first_of_completion = 0
        self._is_sure = False  # that the last change began another try

    def new_completion(self, is_sure: bool) -> None:
        """The chunks' id has changed. Some providers change it in every chunk, or just for the last."""
        self._completion += 1
        self._is_sure = is_sure
        for slot in self._slots[self._first_of_completion :]:
            self._attempt.displace(slot.call)
        self._first_of_completion = len(self._slots)

    def feed(self, fragment: Fragment) -> str | None:
        """Returns the arguments if reporting them is all that the fragment did, and would do again."""
        call_id, name, arguments = _parts(fragment)
        if not (name or arguments or call_id or fragment.extra_content):
            return None
        attempt = self._attempt
        slot = self._find(fragment.index, call_id, name, arguments)
        if slot is None or (
            name and slot.completion != self._completion and self._begins_again(slot, arguments)
        ):
            slot = self._begin(fragment.index, call_id)
        self._last = slot
        known_name = slot.name
        if not slot.name:
            if call_id and not slot.id:
                attempt.count_bytes(len(call_id))
                slot.id = call_id
                self._by_id[call_id] = slot
            if name:
                slot.name = name
                slot.whole = not (slot.id or slot.has_arguments) and is_object(arguments)
                attempt.name(
                    slot.call, ToolRef(name, None, "custom" if fragment.custom else "function"), slot.id
                )
        else:
            slot.whole = False
            if name:
                self._name_again(slot, name)
        if arguments:
            slot.has_arguments = True
            attempt.arguments(slot.call, arguments)
        if fragment.extra_content:
            attempt.sign(slot.call, "chat", {"extra_content": fragment.extra_content})
            return None
        verbatim = not fragment.custom and fragment.function and fragment.function.arguments is arguments
        # Beside a name, arguments that open an object could begin another call.
        slot.call.stops = b"{" if name else b""
        return arguments or None if verbatim and known_name == slot.name != "" else None

    def restate(self, fragments: list[Fragment]) -> None:
        """Whole calls, beside or in place of their fragments. Their ids may be new, and their indexes too."""
        unclaimed = dict.fromkeys(self._slots)
        for fragment in fragments:
            call_id, name, arguments = _parts(fragment)
            slot = self._by_id.get(call_id)
            if slot not in unclaimed:
                alike = (s for s in unclaimed if s.name == name and self._attempt.agrees(s.call, arguments))
                slot = next(alike, None)
            if slot is None:
                self._last = slot = self._begin(None, call_id)
                self.feed(msgspec.structs.replace(fragment, index=None))
            elif slot.name:
                del unclaimed[slot]
                self._attempt.restate(slot.call, arguments)

    def call_at(self, index: object, call_id: object) -> Call | None:
        """The call that a fragment which has been fed went to."""
        slot = self._by_id.get(str(call_id)) or self._by_index.get(index if type(index) is int else None)
        return None if slot is None else slot.call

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
        if not slot.name:
            return slot
        if call_id and not slot.id and (slot.whole or name != slot.name):
            return None
        if self._is_next_piece(slot.name, name):
            return slot
        if name != slot.name:
            is_over = self._attempt.is_whole(slot.call) or (
                not slot.has_arguments and self._are_tools(slot, name)
            )
        else:  # After "{}", which some servers send first, the real arguments may still come.
            is_placeholder = slot.call.item.content == b"{}" and not slot.whole
            opens = arguments.lstrip().startswith("{")
            is_over = opens and not is_placeholder and self._attempt.is_whole(slot.call)
        return None if is_over else slot

    def _are_tools(self, slot: _Slot, name: str) -> bool:
        return self._is_tool(slot.name) and self._is_tool(name)

    def _is_tool(self, name: str) -> bool:
        context = self._attempt.context
        return name in context.schemas or name in context.ruled_out

    def _is_next_piece(self, so_far: str, piece: str) -> bool:
        """Whether the two begin the name of a declared tool. A tool's whole name, sent again, is no piece."""
        context, joined = self._attempt.context, so_far + piece
        if piece == so_far and self._is_tool(piece):
            return False
        return any(name.startswith(joined) for name in (*context.schemas, *context.ruled_out))

    def _name_again(self, slot: _Slot, name: str) -> None:
        """A name for a call that has one: a repeat, the next piece, or all the pieces so far."""
        if self._is_next_piece(slot.name, name):
            name = slot.name + name
        elif name == slot.name:
            return
        elif self._is_tool(slot.name) and not (self._is_tool(name) and name.startswith(slot.name)):
            self._attempt.note(
                "tool_calls", "name_changed", f"A call to {slot.name[:80]!r} kept its first name."
            )
            return
        elif not (name.startswith(slot.name) or self._is_tool(name)):
            name = slot.name + name
        slot.name = name
        self._attempt.rename(slot.call, name)

    def _begins_again(self, slot: _Slot, arguments: str) -> bool:
        """Whether a call's own id and name, under a new completion id, open it anew."""
        opens = arguments.lstrip().startswith("{")
        if self._is_sure:
            return opens or not arguments
        return opens and slot.has_arguments and self._completion == 1

    def _begin(self, index: int | None, call_id: str) -> _Slot:
        attempt = self._attempt
        if earlier := self._by_index.get(index):
            if earlier.completion == self._completion:
                attempt.displace(earlier.call)
            else:
                attempt.supersede(earlier.call, self._is_sure)
        slot = self._by_index[index] = _Slot(attempt.call(call_id), call_id, index, self._completion)
        self._slots.append(slot)
        if call_id:
            self._by_id[call_id] = slot
        return slot


def _parts(fragment: Fragment) -> tuple[str, str, str]:
    """Its id, its name and its arguments, each maybe empty."""
    call_id = "" if fragment.id is None else str(fragment.id)
    if custom := fragment.custom:
        return call_id, custom.name or "", custom.input or ""
    function: Function = fragment.function or _NO_FUNCTION
    arguments = function.arguments
    if type(arguments) is not str:
        arguments = "" if arguments is None else msgspec.json.encode(arguments).decode()
    return call_id, function.name or "", arguments
