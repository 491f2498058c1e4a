"""Reading a request no deeper than its state needs."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.limits import Limits
from streamfsm.exchange import RequestError
from streamfsm.request.decoding import decode_object
from streamfsm.state.errors import invalid
from streamfsm.state.items import ItemHead, heads_of, split

T = TypeVar("T")

top_level = msgspec.json.Decoder(dict[str, Raw]).decode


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
        return top_level(msgspec.json.encode(decode_object(body, limits)))
    except ApiError as error:
        raise RequestError.of(error.failure) from None
