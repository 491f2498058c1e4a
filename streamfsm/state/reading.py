"""Reading a request no deeper than its state needs."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.limits import Limits
from streamfsm.request.decoding import decode_body
from streamfsm.request.notes import Notes
from streamfsm.state.errors import invalid, state_error
from streamfsm.state.items import ItemHead, heads_of, split

T = TypeVar("T")

top_level = msgspec.json.Decoder(dict[str, Raw]).decode


class _Kind(Struct, gc=False):
    type: str | None = None
    role: Raw = Raw()


class _Glance(Struct, gc=False):
    store: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    context_management: Any = None
    background: Any = None
    input: list[_Kind] | str | None = None


_glance = msgspec.json.Decoder(_Glance).decode


def is_stateless(body: bytes, has_store: bool = True) -> bool:
    """Whether a request to create a response may go straight to conversion. It is skimmed, not parsed."""
    try:
        seen = _glance(body)
    except JSON_ERRORS:
        return False
    if seen.context_management or seen.background:
        return False
    if has_store and (seen.store is not False or seen.previous_response_id or seen.conversation):
        return False
    if type(seen.input) is list:
        for item in seen.input:
            kind = item.type
            if kind == "item_reference" or kind == "compaction_trigger" or not (kind or item.role):
                return False
    return True


class TopLevel:
    """A JSON object whose members stay text until they are asked for."""

    def __init__(self, body: Mapping[str, Any] | bytes, limits: Limits) -> None:
        self.members = _members(body, limits)
        self._limits = limits

    def check_whole(self, name: str) -> None:
        """For what is stored without being converted, and so would be found unreadable only later."""
        if nests_deeper(bytes(self.members.get(name, b"")), self._limits.max_depth):
            raise invalid(name, f"JSON nested at most {self._limits.max_depth} deep")
        self.get(name, object, "JSON with numbers of ordinary size")

    def get(self, name: str, kind: type[T], wanted: str) -> T | None:
        if name not in self.members:
            return None
        try:
            value: T | None = msgspec.json.decode(self.members[name], type=kind | None)
        except JSON_ERRORS:
            raise invalid(name, wanted) from None
        return value

    def items(self, name: str) -> tuple[list[Raw], list[ItemHead]]:
        text = self.members.get(name, Raw(b"null"))
        first = bytes(memoryview(text)[:1])
        if first == b"n":
            return [], []
        if first == b'"':
            return [Raw(b'{"type":"message","role":"user","content":%b}' % bytes(text))], [
                ItemHead("message")
            ]
        try:
            return split(text), heads_of(text)
        except JSON_ERRORS:
            raise invalid(name, "a string or an array of objects") from None


def _members(body: Mapping[str, Any] | bytes, limits: Limits) -> dict[str, Raw]:
    try:
        if isinstance(body, bytes) and len(body) <= limits.max_request_bytes:
            if not body.isascii():
                body.decode()  # what is only skipped is not checked, and must not be stored
            return top_level(body)
    except JSON_ERRORS:
        pass  # the full decoder mends it, or says what is wrong
    try:
        whole = decode_body(body, limits, Notes())
    except ApiError as refusal:
        raise state_error("", refusal.message, refusal.status) from None
    if not isinstance(whole, dict):
        raise state_error("", "The request must be a JSON object.")
    return top_level(msgspec.json.encode(whole))
