"""What a request says about state. Reading it needs no store, so another process can do it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import encode

from streamfsm.core.limits import Limits
from streamfsm.state.errors import state_error
from streamfsm.state.items import ItemHead
from streamfsm.state.reading import TopLevel
from streamfsm.state.routes import Purpose


class _Named(Struct):
    """A conversation, where a request names it by an object."""

    id: str


class _Management(Struct):
    """One entry of `context_management`."""

    type: Literal["compaction"]
    compact_threshold: int | None = None


class OwnInput(Struct):
    """A request's items as one array, with what would otherwise take another pass over them."""

    text: bytes
    has_references: bool
    open_results: set[str]  # the call ids of results whose call is not among the items

    @classmethod
    def of(cls, items: Sequence[Raw], heads: Sequence[ItemHead]) -> "OwnInput":
        results = {str(head.call_id) for head in heads if head.is_result}
        if results:
            results -= {str(head.call_id) for head in heads if head.is_call}
        return cls(encode(items), any(head.is_reference for head in heads), results)


class StateRequest:
    """What a request says about state, read without the store."""

    def __init__(self, request: Mapping[str, Any] | bytes, limits: Limits, purpose: Purpose) -> None:
        self.body = body = TopLevel(request, limits)
        self.purpose = purpose
        if body.get("background", bool, "a boolean"):
            message = "Background mode is not supported: responses are made while their request is open."
            raise state_error("background", message, 400, "unsupported_parameter")
        self.model = body.get("model", str, "a string")
        if purpose == "compact" and not self.model:
            raise state_error("model", "model: This field is required.", 400, "missing_required_parameter")
        self.store = body.get("store", bool, "a boolean")
        self.parent = body.get("previous_response_id", str, "a string") or None
        named: Any = body.get("conversation", str | _Named, "a string, or an object with an id")  # type: ignore[arg-type]
        self.conversation: str | None = getattr(named, "id", named) or None
        if self.parent and self.conversation:
            message = "Give either `previous_response_id` or `conversation`, not both."
            raise state_error("conversation", message, 400, "mutually_exclusive_parameters")
        self.management = body.get("context_management", list[_Management], "entries of type 'compaction'")
        items, heads = body.items("input")
        body.members.pop("input", None)
        kept = [item for item, head in zip(items, heads, strict=True) if head.type != "compaction_trigger"]
        self.is_triggered = len(kept) < len(items)
        self.input = OwnInput.of(kept, heads)
