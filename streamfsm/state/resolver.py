"""Turning what a request refers to into plain input, before it is converted."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from streamfsm.core.context import Context
from streamfsm.core.jobs import Run
from streamfsm.core.jsontext import Json
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import quoted
from streamfsm.offload import offload
from streamfsm.state import routes
from streamfsm.state.errors import invalid, parent_not_found, state_error
from streamfsm.state.gathering import Gatherer, Reserve
from streamfsm.state.items import heads_of, join, split
from streamfsm.state.local import LocalChains
from streamfsm.state.owner_store import OwnerStore, expecting_damage
from streamfsm.state.reading import TopLevel
from streamfsm.state.repository import History, ResponseRepository
from streamfsm.state.resolved import Resolved, SavePlan
from streamfsm.state.routes import Purpose
from streamfsm.state.state_request import OwnInput, StateRequest
from streamfsm.state.storage import Store
from streamfsm.state.summary import Compaction

Reserving = Callable[[], AbstractContextManager[Reserve | None]]

_DEFAULT_THRESHOLD = 100_000  # tokens, where neither the request nor a window tells
_NO_SETTINGS = Context()
_OWN_FIELDS = ("previous_response_id", "conversation", "context_management")
_SOCKET_FIELDS = ("type", "stream_id", "generate")


class Resolver:
    """The stateful part of the Responses API for one `owner`: a key or a tenant's name, stored as a hash.

    It costs next to nothing, so make one for each request. With no store it only compacts. `window` gives
    a model's context window in tokens, or None. It also sees what the owner in `inherits` has stored.
    """

    def __init__(
        self,
        store: Store | None,
        owner: str = "",
        *,
        limits: Limits = DEFAULT_LIMITS,
        window: Callable[[str], int | None] | None = None,
        chains: LocalChains | None = None,
        inherits: str | None = None,
    ) -> None:
        self._owned = None if store is None else partial(OwnerStore, store, owner, inherits)
        self._blocks = store is not None and store.blocks
        self._limits = limits
        self._window = window
        self._chains = chains  # given for a socket

    def resolve(self, body: Mapping[str, Any] | bytes, purpose: Purpose = "create") -> Resolved:
        """Fill in a request's history, or raise `RequestError`. `purpose` names the route."""
        return self._resolve(StateRequest(body, self._limits, purpose))

    async def aresolve(self, body: Mapping[str, Any] | bytes, purpose: Purpose = "create") -> Resolved:
        resolved: Resolved = await offload(self.resolving(await offload(self.reading(body, purpose))))
        return resolved

    def reading(self, body: Mapping[str, Any] | bytes, purpose: Purpose) -> Run:
        """The first half of `resolve`, as a job that needs no store."""
        size = len(body) if isinstance(body, bytes) else 0
        return Run(partial(StateRequest, body, self._limits, purpose), size, is_picklable=True)

    def resolving(self, request: StateRequest, reserving: Reserving = nullcontext) -> Run:
        """The second half, given the result of the first. It reserves room for the history as it reads."""
        link = self._chains.find(request.parent or "") if self._chains else None
        # Even from a store that never waits, the smallest request may bring the longest history.
        reads = bool(request.conversation or request.input.has_references or (request.parent and not link))

        def job() -> Resolved:
            with reserving() as reserve:
                return self._resolve(request, reserve)

        return Run(job, len(request.input.text), waits=reads)

    @expecting_damage()
    def serve(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Json:
        """Answer a route that needs only the store, such as GET /v1/responses/ID, or raise `RequestError`."""
        return routes.serve(
            self._new_repository(), method, path, query or {}, TopLevel(body or b"{}", self._limits)
        )

    async def aserve(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Json:
        found: Json = await offload(Run(partial(self.serve, method, path, query, body), waits=True))
        return found

    def _new_repository(self) -> ResponseRepository | None:
        return ResponseRepository(self._owned(), self._limits) if self._owned else None

    @expecting_damage()
    def _resolve(self, request: StateRequest, reserve: Reserve | None = None) -> Resolved:
        body, repository, on_socket = request.body, self._new_repository(), self._chains is not None
        link = self._chains.find(request.parent) if self._chains and request.parent else None
        gatherer = Gatherer(self._limits.max_request_bytes, reserve)
        history = link.history(gatherer) if link else _stored_history(repository, request, gatherer)
        history.is_compacted = bool(gatherer.replaced)
        own = _own_input(repository, request, history, gatherer)
        items = join([*history.arrays, own.text])
        if (request.parent or request.conversation) and not (history.is_warm_up or history.is_compacted):
            _refuse_stray_results(own, history)

        creates = request.purpose == "create"
        stores = creates and repository is not None and request.store is not False
        is_warm_up = on_socket and body.get("generate", bool, "a boolean") is False
        only_compacts = not is_warm_up and (
            request.purpose == "compact" or (creates and request.is_triggered)
        )
        compaction = self._compaction(request, items, only_compacts) if not is_warm_up else None
        taken = _OWN_FIELDS + _SOCKET_FIELDS if on_socket else _OWN_FIELDS
        fields: Json = {name: value for name, value in body.members.items() if name not in taken}
        fields |= {"store": False} if stores else {}  # We store it, so the upstream need not.
        fields |= {"stream": True} if on_socket else {}
        own_fields: Json = {"store": stores, "previous_response_id": request.parent}
        own_fields |= {"conversation": {"id": request.conversation}} if request.conversation else {}
        is_required = bool(request.store or history.response_ids or history.conversation)
        if not on_socket:  # Only a socket's chains need the history again, so it is let go.
            history.arrays = []
        given = own.text if stores or on_socket or history.conversation else b"[]"
        plan = SavePlan(
            repository, self._blocks, stores, is_required, history, given, self._chains, link, is_warm_up
        )
        return Resolved(
            fields,
            items,
            stream=creates and (on_socket or bool(body.get("stream", bool, "a boolean"))),
            has_history=len(items) > len(own.text),
            own_fields=own_fields,
            settings=_settings(request) if compaction or is_warm_up else _NO_SETTINGS,
            plan=plan,
            limits=self._limits,
            compaction=compaction,
            asks_model=not (is_warm_up or only_compacts),
            is_compact_route=request.purpose == "compact",
        )

    def _compaction(self, request: StateRequest, history: bytes, is_asked_for: bool) -> Compaction | None:
        if not (is_asked_for or (request.management and request.purpose == "create")):
            return None
        window = self._window(request.model or "") if self._window else None
        compaction = Compaction(history, request.model, window, stands_alone=not is_asked_for)
        if is_asked_for:
            if compaction.is_empty:
                raise state_error("input", "input: There is nothing to compact.")
            return compaction
        default = window * 4 // 5 if window else _DEFAULT_THRESHOLD
        threshold = min(entry.compact_threshold or default for entry in request.management or ())
        other_bytes = sum(len(request.body.members.get(name, b"")) for name in ("instructions", "tools"))
        return compaction if compaction.would_shorten(threshold, other_bytes) else None


def _stored_history(
    repository: ResponseRepository | None, request: StateRequest, gatherer: Gatherer
) -> History:
    if request.parent:
        if repository is None:
            raise parent_not_found(request.parent, routes.NO_STORE)
        return repository.chain(request.parent, gatherer)
    if request.conversation:
        if repository is None:
            raise state_error("conversation", routes.NO_STORE)
        return repository.conversation(request.conversation, gatherer)
    return History()


def _own_input(
    repository: ResponseRepository | None, request: StateRequest, history: History, gatherer: Gatherer
) -> OwnInput:
    """Less the items that its conversation already has, and with its references looked up."""
    own, known = request.input, set(history.conversation_ids if history.conversation else ())
    if repository is None or not (history.conversation or own.has_references):
        gatherer.count(len(own.text), is_in_memory=True)
        return own
    pairs = zip(split(own.text), heads_of(own.text), strict=True)
    new = [(item, head) for item, head in pairs if not (isinstance(head.id, str) and head.id in known)]
    if history.conversation and request.purpose == "create":
        repository.conversations.check_length(len(known) + len(new))
    ids = [head.id for _, head in new if head.is_reference]
    if not all(isinstance(item_id, str) for item_id in ids):
        raise invalid("input", "a string as the id of each item_reference")
    gatherer.count(sum(len(item) + 1 for item, head in new if not head.is_reference), is_in_memory=True)
    found = iter(repository.referenced(ids, gatherer))
    history.names += [f"item:{item_id}" for item_id in dict.fromkeys(ids)]
    items = [next(found) if head.is_reference else item for item, head in new]
    return OwnInput.of(items, heads_of(encode(items)))


def _settings(request: StateRequest) -> Context:
    """What a response of our own repeats of its request."""
    echo = {
        "instructions": request.body.get("instructions", str, "a string"),
        "metadata": request.body.get("metadata", dict[str, str], "an object of strings") or {},
    }
    return Context(model=request.model or "", echo=echo)


def _refuse_stray_results(own: OwnInput, history: History) -> None:
    """A resent history with such a result is repaired. Here it means that the client has lost track."""
    strays = own.open_results.copy()
    arrays: list[Raw] = history.arrays.copy()
    while strays and arrays:
        strays -= {str(head.call_id) for head in heads_of(arrays.pop()) if head.is_call}
    if strays:
        message = f"No tool call found for function call output with call_id {quoted(min(strays))}."
        raise state_error("input", message)
