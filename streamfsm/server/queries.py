"""What clients ask besides an answer: how many tokens, and which models."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from streamfsm.adapters.replies import kept_headers
from streamfsm.core.failure import BROKEN, UNREADABLE, ApiError
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.text import excerpt, quoted
from streamfsm.core.upstream_errors import read_error
from streamfsm.core.urls import join_url
from streamfsm.gateway.agents import ModelInfo
from streamfsm.gateway.config import Config
from streamfsm.recovery.target import Target, request_headers
from streamfsm.server import catalog, counting
from streamfsm.server.auth import refusal
from streamfsm.server.http_client.connection import Connection
from streamfsm.server.http_client.pool import Pool

if TYPE_CHECKING:
    from streamfsm.server.visit import Visit

_MOST_PAGES = 100
_WINDOW_SECONDS = 3


class Fetched(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class _Collector:
    def __init__(self, limit: int) -> None:
        self.fetched: asyncio.Future[Fetched] = asyncio.get_running_loop().create_future()
        self._limit = limit
        self._head: tuple[int, dict[str, str]] = 0, {}
        self._body = bytearray()

    def head_received(self, status: int, headers: dict[str, str]) -> None:
        self._head = status, headers

    def body_received(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > self._limit:
            self.body_ended(f"its answer is longer than {self._limit} bytes")

    def body_ended(self, problem: str | None) -> None:
        if self.fetched.done():
            return
        if problem and self._head[0] < 300:  # an error's status still says what happened
            self.fetched.set_exception(refusal(502, f"The upstream connection broke: {problem}", BROKEN))
        else:
            self.fetched.set_result(Fetched(*self._head, bytes(self._body)))


async def fetch(
    pool: Pool,
    target: Target,
    path: str,
    content: bytes | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
    limit: int = 16 << 20,
) -> Fetched:
    """POST `content`, or GET without it, and read the whole answer. Raises `ApiError` if there is none."""
    endpoint = pool.network.endpoint(target.url)
    headers = request_headers(target, target.dialect, {}) if headers is None else headers
    ask = partial(
        _ask,
        pool,
        endpoint.head(join_url(target.url, path), headers, content),
        content or b"",
        timeout,
        limit,
    )
    if kept := pool.take(endpoint):
        try:
            return await ask(kept)
        except ApiError as refused:  # the upstream may have closed it just before
            if not kept.is_silent or refused.failure.status == 504:
                raise
    return await ask(await pool.connect(endpoint))


async def _ask(
    pool: Pool, head: bytes, content: bytes, timeout: float, limit: int, connection: Connection
) -> Fetched:
    collector = _Collector(limit)
    try:
        connection.ask(head, content, collector)
        async with asyncio.timeout(timeout):
            fetched = await collector.fetched
    except BaseException as error:
        connection.close()
        if isinstance(error, TimeoutError):
            raise refusal(504, f"The upstream did not answer in {timeout:g} seconds.", BROKEN) from None
        raise
    pool.release(connection)
    return fetched


async def _fetch_json(visit: "Visit", target: Target, path: str, content: bytes | None = None) -> Any:
    caller, settings = visit.caller, visit.proxy.settings
    headers = visit.trace_headers() | request_headers(target, caller.dialect, caller.passable_headers())
    visit.receipt.attempts = 1
    status, answered, body = await fetch(
        visit.proxy.pool,
        target,
        path,
        content,
        headers=headers,
        timeout=settings.idle_timeout,
        limit=settings.limits.max_event_bytes,
    )
    if status >= 300 or body.lstrip().startswith(b"<"):
        raise ApiError.of(read_error(visit.redact(body), status, answered), "", kept_headers(answered))
    try:
        if not nests_deeper(body, settings.limits.max_depth):
            return msgspec.json.decode(body)
    except JSON_ERRORS:
        pass
    raise refusal(502, f"The upstream's answer is not JSON: {excerpt(visit.redact(body))}", UNREADABLE)


async def count_tokens(visit: "Visit", body: bytes) -> tuple[Any, dict[str, str]]:
    """The answer's body and headers."""
    proxy, dialect, route = visit.proxy, visit.caller.dialect, visit.caller.route
    limits = proxy.settings.limits
    if route and counting.COUNTING[dialect].forward:
        target = (await proxy.route(visit, body)).targets[0]
        if target.dialect == dialect:
            job = partial(counting.forwarded, body, dialect, target.model or route.model, limits)
            return await _fetch_json(visit, target, *await proxy.offloader.run(job, len(body))), {}
    estimate = await proxy.offloader.run(partial(counting.estimated, body, dialect, limits), len(body))
    return estimate, {"x-streamfsm-estimate": "true"}


async def describe_models(visit: "Visit", name: str | None) -> Any:
    """The list of models, or the entry of one."""
    caller, models = visit.caller, await _models(visit)
    if name is None:
        return catalog.model_list(models, caller.dialect, caller.query)
    for model in models:
        if model.name == name:
            return catalog.model_entry(model, caller.dialect)
    raise refusal(404, f"There is no model {quoted(name)}.", "model_not_found")


def configured_models(config: Config) -> list[ModelInfo]:
    return [
        catalog.listed(name, targets[0].profile)._replace(window=config.window(name))
        for name, targets in config.models.items()
    ]


async def _models(visit: "Visit") -> list[ModelInfo]:
    caller, config = visit.caller, visit.proxy.config
    granted = caller.grant.upstreams if caller.grant else None
    if granted is not None:
        targets = () if callable(granted) else granted
        return list({t.model: catalog.listed(t.model, t.profile) for t in targets if t.model}.values())
    known = configured_models(config)
    if visit.proxy.settings.config is not None or not config.targets or (known and known[0].window):
        return known
    target = config.targets[0]
    if config.passes_key and caller.keys and not caller.grant:
        target = target.using(caller.keys[0])
    ask = partial(_fetch_json, visit, target)
    if not known:
        return await upstream_models(target, ask)
    with suppress(ApiError, TimeoutError):  # the one model is listed whether or not its window can be had
        async with asyncio.timeout(_WINDOW_SECONDS):
            return [
                model for model in await upstream_models(target, ask) if model.name == target.model
            ] or known
    return known


async def upstream_models(target: Target, ask: Callable[[str], Awaitable[Any]]) -> list[ModelInfo]:
    """Every page of an upstream's list. `ask` gives the JSON at a path. The profile fills in the rest."""
    models: dict[str, ModelInfo] = {}
    asked: set[str] = set()
    query = ""
    while query not in asked and len(asked) < _MOST_PAGES:
        asked.add(query)
        listing = await ask(f"/models?{query}" if query else "/models")
        if (page := catalog.read_listing(listing)) is None:
            raise refusal(502, "The upstream's answer holds no list of models.", UNREADABLE)
        for model in page:
            known = catalog.listed(model.name, target.profile.for_model(model.name))
            models[model.name] = known._replace(window=known.window or model.window)
        query = catalog.next_page(listing) or ""
    return list(models.values())
