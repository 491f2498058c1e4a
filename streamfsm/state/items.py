"""Responses items as JSON text, which is joined without being parsed, and as the API lists them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.jsontext import Json
from streamfsm.state.copying import Piece, concatenate
from streamfsm.state.errors import invalid, not_found

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "compaction": "cmp"}
_PAGE, _LONGEST_PAGE = 20, 100


class ItemHead(Struct, gc=False):
    """The few fields that tell what an item is."""

    type: Any = None
    role: Any = None
    id: Any = None
    call_id: Any = None
    status: Any = None

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or (self.type is None and self.role is None and bool(self.id))

    @property
    def is_call(self) -> bool:
        return bool(self.call_id) and str(self.type).endswith("_call")

    @property
    def is_result(self) -> bool:
        return bool(self.call_id) and str(self.type).endswith("_output")


heads_of = msgspec.json.Decoder(list[ItemHead]).decode
split = msgspec.json.Decoder(list[Raw]).decode


def join(arrays: Iterable[bytes | Raw]) -> bytes:
    """One JSON array of the members of all. Each is as msgspec writes it, so an empty one is two bytes."""
    filled = [array for array in arrays if len(array) > 2]
    if len(filled) == 1 and isinstance(filled[0], bytes):
        return filled[0]
    members: list[Piece] = [b","] * (2 * len(filled) - 1)
    members[::2] = [memoryview(array)[1:-1] for array in filled]
    return concatenate([b"[", *members, b"]"])


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def id_prefix(kind: Any) -> str:
    return _ID_PREFIXES.get(str(kind or "message"), "item")


def listed(text: bytes | Raw, item_id: str) -> Json:
    """An input item with all that its output form requires."""
    item = msgspec.json.decode(text, type=Json)
    item |= {"id": item_id, "type": item.get("type") or "message"}
    if item["type"] == "message":
        content = item.get("content") or []
        if isinstance(content, str):
            kind = "output_text" if item.get("role") == "assistant" else "input_text"
            content = [{"type": kind, "text": content}]
        item["content"] = list(map(_listed_part, content)) if isinstance(content, list) else content
    if item["type"] == "message" or "call_id" in item:
        item["status"] = item.get("status") or "completed"
    return item


def _listed_part(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind == "output_text":
        return {"annotations": [], "logprobs": []} | part
    return {"detail": "auto", "image_url": None} | part if kind == "input_image" else part


def page(ids: Sequence[str], query: Mapping[str, str]) -> tuple[list[str], bool]:
    """The ids that a list's query asks for, and whether more follow."""
    order, limit, after = query.get("order", "desc"), query.get("limit", str(_PAGE)), query.get("after")
    if order not in ("asc", "desc"):
        raise invalid("order", "'asc' or 'desc'")
    if not (limit.isdecimal() and len(limit) < 10 and 1 <= int(limit) <= _LONGEST_PAGE):
        raise invalid("limit", f"a whole number from 1 to {_LONGEST_PAGE}")
    ordered = list(ids if order == "asc" else reversed(ids))
    if after and after not in ordered:
        raise not_found("Item", after, "after")
    start = ordered.index(after) + 1 if after else 0
    return ordered[start : start + int(limit)], start + int(limit) < len(ordered)


def listing(items: list[Json], has_more: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}
