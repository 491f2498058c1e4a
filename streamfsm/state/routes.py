"""The routes of the stateful API, and the answers of those that need only the store."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from msgspec import Raw
from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.exchange import RequestError
from streamfsm.state.errors import invalid, state_error
from streamfsm.state.gathering import Gatherer
from streamfsm.state.items import ItemHead, heads_of
from streamfsm.state.reading import TopLevel
from streamfsm.state.repository import ResponseRepository

Purpose = Literal["create", "compact", "input_tokens"]

NO_STORE = "No responses or conversations are stored here: send the whole history in `input`."

_PURPOSES: dict[str, Purpose] = {
    "/responses": "create",
    "/responses/compact": "compact",
    "/responses/input_tokens": "input_tokens",
}


class _Lookup(NamedTuple):
    """A request to a route that needs only the store."""

    repository: ResponseRepository
    id: str
    item_id: str
    query: Mapping[str, str]
    body: TopLevel

    def metadata(self) -> dict[str, str]:
        return self.body.get("metadata", dict[str, str], "an object of strings") or {}

    def items(self) -> tuple[list[Raw], list[ItemHead]]:
        items, heads = self.body.items("items")
        self.repository.conversations.check_length(len(items))
        self.body.check_whole("items")
        gatherer = Gatherer(self.repository.limits.max_request_bytes)
        gatherer.count(
            sum(len(item) for item, head in zip(items, heads, strict=True) if not head.is_reference)
        )
        places = [index for index, head in enumerate(heads) if head.is_reference]
        found = self.repository.referenced([str(heads[index].id) for index in places], gatherer)
        for index, item in zip(places, found, strict=True):
            items[index] = item
        heads = heads_of(encode(items))
        if not all(isinstance(head.type or head.role, str) for head in heads):
            raise invalid("items", "a type or a role in each item")
        return items, heads


def _retrieve(lookup: _Lookup) -> Json:
    response = lookup.repository.response(lookup.id)
    if lookup.query.get("stream", "false").lower() != "false":
        raise state_error("stream", "Only a response made in background mode can be streamed again.")
    return response


def _cancel(lookup: _Lookup) -> Json:
    lookup.repository.response(lookup.id)
    raise state_error("", "Only a response made in background mode can be cancelled.")


_RESPONSE, _CONVERSATION = "/responses/(?P<id>[^/]+)", "/conversations/(?P<id>[^/]+)"
_HANDLERS: dict[str, dict[str, Callable[[_Lookup], Json]]] = {
    _RESPONSE: {"GET": _retrieve, "DELETE": lambda v: v.repository.delete(v.id)},
    f"{_RESPONSE}/input_items": {"GET": lambda v: v.repository.input_items(v.id, v.query)},
    f"{_RESPONSE}/cancel": {"POST": _cancel},
    "/conversations": {"POST": lambda v: v.repository.conversations.create(v.metadata(), *v.items())},
    _CONVERSATION: {
        "GET": lambda v: v.repository.conversations.open(v.id)[0].shown(),
        "POST": lambda v: v.repository.conversations.update(v.id, v.metadata()),
        "DELETE": lambda v: v.repository.conversations.delete(v.id),
    },
    f"{_CONVERSATION}/items": {
        "GET": lambda v: v.repository.conversations.list_items(v.id, v.query),
        "POST": lambda v: v.repository.conversations.add_items(v.id, *v.items()),
    },
    f"{_CONVERSATION}/items/(?P<item_id>[^/]+)": {
        "GET": lambda v: v.repository.conversations.get_item(v.id, v.item_id),
        "DELETE": lambda v: v.repository.conversations.delete_item(v.id, v.item_id),
    },
}
_ROUTES = [(re.compile(pattern + r"\Z"), handlers) for pattern, handlers in _HANDLERS.items()]


def purpose_of(path: str) -> Purpose | None:
    """For the routes whose body is a request to resolve. `path` may have any base."""
    return next((purpose for end, purpose in _PURPOSES.items() if path.endswith(end)), None)


def base_of(path: str) -> str | None:
    """What precedes the API's own part of the path, or None for a path that is not of this API."""
    for end in _PURPOSES:
        if path.endswith(end):
            return path.removesuffix(end)
    return next((path[: match.start()] for pattern, _ in _ROUTES if (match := pattern.search(path))), None)


def serve(
    repository: ResponseRepository | None, method: str, path: str, query: Mapping[str, str], body: TopLevel
) -> Json:
    if purpose_of(path):
        raise _wrong_method("POST")
    for pattern, handlers in _ROUTES:
        if match := pattern.search(path):
            if method not in handlers:
                raise _wrong_method(*handlers)
            if repository is None:
                raise state_error("", NO_STORE, 404, "not_found")
            named = match.groupdict()
            return handlers[method](
                _Lookup(repository, named.get("id", ""), named.get("item_id", ""), query, body)
            )
    raise state_error("", "No such route.", 404, "not_found")


def _wrong_method(*allowed: str) -> RequestError:
    error = state_error("", f"This route takes {' or '.join(allowed)}.", 405)
    error.headers["allow"] = ", ".join(allowed)
    return error
