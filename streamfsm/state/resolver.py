"""Turning what a request refers to into plain input, before it is converted."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import encode

from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.exchange import RequestError
from streamfsm.request.report import quoted
from streamfsm.state import routes
from streamfsm.state.archive import Archive, Past
from streamfsm.state.errors import StateError, invalid, parent_not_found
from streamfsm.state.items import ItemHead, Json, heads_of, join
from streamfsm.state.local import LocalChains
from streamfsm.state.reading import TopLevel
from streamfsm.state.resolved import Keeping, Resolved
from streamfsm.state.routes import Purpose
from streamfsm.state.shelf import Shelf, expecting_damage
from streamfsm.state.storage import Store
from streamfsm.state.summary import Compaction
from streamfsm.state.threads import by_size, in_thread

_DEFAULT_THRESHOLD = 100_000  # tokens, where neither the request nor a window tells
_OWN_FIELDS = ("previous_response_id", "conversation", "context_management", "input")
_SOCKET_FIELDS = ("type", "stream_id", "generate")


class _Named(Struct):
    id: str


class _Management(Struct):
    type: Literal["compaction"]
    compact_threshold: int | None = None


class _Asking:
    """What a request says about state."""

    def __init__(self, body: TopLevel, purpose: Purpose) -> None:
        self.body = body
        self.purpose = purpose
        if body.get("background", bool, "a boolean"):
            message = "Background mode is not supported: responses are made while their request is open."
            raise StateError("background", message, 400, "unsupported_parameter")
        self.model = body.get("model", str, "a string")
        if purpose == "compact" and not self.model:
            raise StateError("model", "model: This field is required.", 400, "missing_required_parameter")
        self.store = body.get("store", bool, "a boolean")
        self.parent = body.get("previous_response_id", str, "a string") or None
        named: Any = body.get("conversation", str | _Named, "a string, or an object with an id")  # type: ignore[arg-type]
        self.conversation: str | None = getattr(named, "id", named) or None
        if self.parent and self.conversation:
            message = "Give either `previous_response_id` or `conversation`, not both."
            raise StateError("conversation", message, 400, "mutually_exclusive_parameters")
        self.management = body.get("context_management", list[_Management], "entries of type 'compaction'")
        self.items, self.heads = body.items("input")
        self.is_triggered = self.drop(lambda head: head.type == "compaction_trigger")
        self.references = [index for index, head in enumerate(self.heads) if head.is_reference]

    def drop(self, unwanted: Callable[[ItemHead], bool]) -> bool:
        kept = [index for index, head in enumerate(self.heads) if not unwanted(head)]
        dropped = len(kept) < len(self.heads)
        if dropped:
            self.items, self.heads = [self.items[i] for i in kept], [self.heads[i] for i in kept]
        return dropped


class Resolver:
    """The stateful part of the Responses API for one `owner`: a key or a tenant's name, stored as a hash.

    It costs next to nothing, so make one for each request. With no store it only compacts. `window` gives
    a model's context window in tokens, or None.
    """

    def __init__(
        self,
        store: Store | None,
        owner: str = "",
        *,
        limits: Limits = DEFAULT_LIMITS,
        window: Callable[[str], int | None] | None = None,
        chains: LocalChains | None = None,
    ) -> None:
        self._archive = None if store is None else Archive(Shelf(store, owner))
        self._blocks = store is not None and store.blocks
        self._limits = limits
        self._window = window
        self._chains = chains  # given for a socket

    def resolve(self, body: Mapping[str, Any] | bytes, purpose: Purpose = "create") -> Resolved:
        """Fill in a request's history, or raise `RequestError`. `purpose` names the route."""
        return self._resolve(_Asking(TopLevel(body, self._limits), purpose))

    async def aresolve(self, body: Mapping[str, Any] | bytes, purpose: Purpose = "create") -> Resolved:
        size = len(body) if isinstance(body, bytes) else 0
        asking = await by_size(lambda: _Asking(TopLevel(body, self._limits), purpose), size)
        is_local = self._chains is not None and self._chains.find(asking.parent or "") is not None
        reads = asking.references or asking.conversation or (asking.parent and not is_local)
        work = partial(self._resolve, asking)
        return await in_thread(work) if self._blocks and reads else await by_size(work, size)

    @expecting_damage()
    def serve(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Json:
        """Answer a route that needs only the store, such as GET /v1/responses/ID, or raise `RequestError`."""
        return routes.serve(self._archive, method, path, query or {}, TopLevel(body or b"{}", self._limits))

    async def aserve(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Json:
        work = partial(self.serve, method, path, query, body)
        return await in_thread(work) if self._blocks else await by_size(work, len(body))

    @expecting_damage()
    def _resolve(self, asking: _Asking) -> Resolved:
        body, archive, on_socket = asking.body, self._archive, self._chains is not None
        link = self._chains.find(asking.parent) if self._chains and asking.parent else None
        past = link.past() if link else self._stored_past(asking)
        own = self._own_input(asking, past)
        history = join([*past.arrays, own])
        if len(history) > self._limits.max_request_bytes:
            reason = f"With its history, the request is larger than {self._limits.max_request_bytes} bytes."
            raise RequestError("input", reason, 413)
        if (asking.parent or asking.conversation) and not past.is_warm_up:
            _refuse_stray_results(asking.heads, past)

        creates = asking.purpose == "create"
        stores = creates and archive is not None and asking.store is not False
        is_warm_up = on_socket and body.get("generate", bool, "a boolean") is False
        only_compacts = not is_warm_up and (asking.purpose == "compact" or (creates and asking.is_triggered))
        compaction = self._compaction(asking, history, only_compacts) if not is_warm_up else None
        taken = _OWN_FIELDS + _SOCKET_FIELDS if on_socket else _OWN_FIELDS
        fields: Json = {name: value for name, value in body.members.items() if name not in taken}
        fields |= {"store": False} if stores else {}
        fields |= {"stream": True} if on_socket else {}
        echo: Json = {"store": stores, "previous_response_id": asking.parent}
        echo |= {"conversation": {"id": asking.conversation}} if asking.conversation else {}
        is_required = bool(asking.store or past.response_ids or past.conversation)
        return Resolved(
            fields,
            history,
            stream=creates and (on_socket or bool(body.get("stream", bool, "a boolean"))),
            echo=echo,
            settings=_settings(asking) if compaction or is_warm_up else {},
            keeping=Keeping(
                archive, self._blocks, stores, is_required, past, own, self._chains, link, is_warm_up
            ),
            compaction=compaction,
            asks_model=not (is_warm_up or only_compacts),
            is_compact_route=asking.purpose == "compact",
        )

    def _stored_past(self, asking: _Asking) -> Past:
        if asking.parent:
            if self._archive is None:
                raise parent_not_found(asking.parent, routes.NO_STORE)
            return self._archive.chain(asking.parent)
        if asking.conversation:
            if self._archive is None:
                raise StateError("conversation", routes.NO_STORE)
            return self._archive.conversation(asking.conversation)
        return Past()

    def _own_input(self, asking: _Asking, past: Past) -> bytes:
        if known := set(past.conversation_ids if past.conversation else ()):
            asking.drop(lambda head: isinstance(head.id, str) and head.id in known)  # sent a second time
        places = [index for index, head in enumerate(asking.heads) if head.is_reference]
        if not places or self._archive is None:
            return encode(asking.items)
        ids = [asking.heads[index].id for index in places]
        if not all(isinstance(item_id, str) for item_id in ids):
            raise invalid("input", "a string as the id of each item_reference")
        for index, item in zip(places, self._archive.referenced(ids), strict=True):
            asking.items[index] = item
        past.names += [f"item:{item_id}" for item_id in ids]
        own = encode(asking.items)
        asking.heads = heads_of(own)
        return own

    def _compaction(self, asking: _Asking, history: bytes, is_asked_for: bool) -> Compaction | None:
        if not (is_asked_for or (asking.management and asking.purpose == "create")):
            return None
        window = self._window(asking.model or "") if self._window else None
        compaction = Compaction(history, asking.model, window, stands_alone=not is_asked_for)
        if is_asked_for:
            if compaction.is_empty:
                raise StateError("input", "input: There is nothing to compact.")
            return compaction
        default = window * 4 // 5 if window else _DEFAULT_THRESHOLD
        threshold = min(entry.compact_threshold or default for entry in asking.management or ())
        other_bytes = sum(len(asking.body.members.get(name, b"")) for name in ("instructions", "tools"))
        return compaction if compaction.would_shorten(threshold, other_bytes) else None


def _settings(asking: _Asking) -> Json:
    """What a response of our own repeats of its request."""
    return {
        "model": asking.model or "",
        "instructions": asking.body.get("instructions", str, "a string"),
        "metadata": asking.body.get("metadata", dict[str, str], "an object of strings") or {},
    }


def _refuse_stray_results(heads: list[ItemHead], past: Past) -> None:
    """A resent history with such a result is repaired. Here it means that the client has lost track."""
    strays = {str(head.call_id) for head in heads if head.is_result}
    strays -= {str(head.call_id) for head in heads if head.is_call}
    arrays: list[Raw] = past.arrays.copy()
    while strays and arrays:
        strays -= {str(head.call_id) for head in heads_of(arrays.pop()) if head.is_call}
    if strays:
        message = f"No tool call found for function call output with call_id {quoted(min(strays))}."
        raise StateError("input", message)
