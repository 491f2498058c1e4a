"""The gateway: which routes it takes, and the steps that answer each."""

import re
from collections.abc import Callable, Iterable, Mapping
from mmap import mmap
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import unquote

from streamfsm.core.failure import ApiError
from streamfsm.core.limits import DEFAULT_LIMITS, MIB, Limits
from streamfsm.core.names import DialectName
from streamfsm.core.redaction import worth_hiding
from streamfsm.dialects import DIALECTS, find_dialect
from streamfsm.dialects.routes import WIRES, find_route, why_no_route
from streamfsm.filters.custom import Filter
from streamfsm.gateway.asking import ask_model, peek_at
from streamfsm.gateway.attempts import answer_of
from streamfsm.gateway.budget import BodyBudget
from streamfsm.gateway.commands import Run
from streamfsm.gateway.config import MOST_ATTEMPTS, Config, one_provider
from streamfsm.gateway.options import GatewayOptions, Options
from streamfsm.gateway.relay import ANSWER_TIMEOUT, IDLE_TIMEOUT, KEEPALIVE, Relay, Steps, Timing
from streamfsm.gateway.request import ClientRequest, Grant
from streamfsm.gateway.routing import Router
from streamfsm.prefix_cache import PREFIX_CACHE_BYTES, PrefixCache
from streamfsm.profiles import Profile, load_profile
from streamfsm.recovery.target import secrets_of
from streamfsm.translator.translator import check_options

if TYPE_CHECKING:
    from streamfsm.state import Store

BODY_BUDGET = 256 * MIB
BASES = frozenset(wire.base for wire in WIRES.values())

_MODELS = re.compile(rf"(?:{'|'.join(BASES)})/models(?:/(?P<name>.+))?\Z")
_STATE_PATH = re.compile(r"/(?:responses|conversations)(?:/|\Z)")
_CONVERSION_OPTIONS = ("strict", "reset_tool_choice", "cache_prompt")
_NO_ADDRESS = "http://localhost/v1"  # This stands in for a host that routes by `Post.path` alone.


class Gateway:
    """The translator of whole HTTP calls.

    It answers HTTP calls in any dialect from providers of any other, and does no I/O itself.

    `profile`, `upstream` (a dialect), `url`, `model` and `key` name one provider; with no `key`, each
    client's own is passed on. A `config` names several instead. `clients` are the dialects to take. A broken
    answer is asked for again, and if `attempts` is given, so is a refused one. `filters` makes each answer's
    filters. `prefix_cache` is the size of its `PrefixCache`, in bytes. Further options are those of
    `Translator`, and `strict`, `reset_tool_choice` and `cache_prompt`.

    One gateway may serve many threads.
    """

    def __init__(
        self,
        profile: str | PathLike[str] | Profile = "default",
        *,
        upstream: DialectName | None = None,
        url: str | None = None,
        model: str | None = None,
        key: str | None = None,
        config: Config | None = None,
        clients: Iterable[DialectName] | None = None,
        attempts: int | None = None,
        filters: Callable[[], Iterable[Filter]] | None = None,
        store: "Store | None" = None,
        keepalive: float = KEEPALIVE,
        idle_timeout: float = IDLE_TIMEOUT,
        answer_timeout: float = ANSWER_TIMEOUT,
        body_budget: int = BODY_BUDGET,
        prefix_cache: int = PREFIX_CACHE_BYTES,
        limits: Limits = DEFAULT_LIMITS,
        router_memory: mmap | None = None,
        **options: Unpack[GatewayOptions],
    ) -> None:
        if config is None:
            profile = load_profile(profile)
            url = url or profile.url or _NO_ADDRESS
            config = one_provider(
                url, passes_key=True, dialect=upstream, profile=profile, model=model, key=key
            )
        self.timing = Timing(keepalive, idle_timeout, answer_timeout).checked()
        if attempts is not None and not 1 <= attempts <= MOST_ATTEMPTS:
            raise ValueError(f"attempts must be from 1 to {MOST_ATTEMPTS}")
        if filters is not None and not callable(filters):
            raise TypeError("a Filter serves one answer, so give a function that makes the list")
        translation: dict[str, Any] = dict(options)
        conversion = {name: translation.pop(name) for name in _CONVERSION_OPTIONS if name in options}
        check_options(translation)
        self._clients = {find_dialect(name).name for name in (DIALECTS if clients is None else clients)}
        self.options = Options(
            router=Router(config, router_memory),
            budget=BodyBudget(max(body_budget, limits.max_request_bytes)),
            prefixes=PrefixCache(prefix_cache),
            limits=limits,
            attempts=attempts,
            filters=filters,
            conversion=conversion | {"limits": limits},
            translation=translation,
            store=store,
        )
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Take another configuration. Calls that are under way keep their targets."""
        self.secrets = worth_hiding([*config.secrets, *secrets_of(config.targets)])
        self.options.router.config = config

    def takes(self, method: str, path: str) -> bool:
        """Whether this is a route of one of its clients' APIs, under any base."""
        if route := find_route(path):
            return method == "POST" and route.dialect in self._clients
        if method == "GET" and _MODELS.search(path):
            return True
        return self.options.store is not None and "responses" in self._clients and _is_state_route(path)

    def open(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        grant: Grant | None = None,
    ) -> Relay:
        """Begin a call. `target` is its path with any query. A bad request gets an error response."""
        path, _, query = target.partition("?")
        sent = {name.lower(): value for name, value in headers.items()}
        request = ClientRequest(method, unquote(path), query, sent, self.secrets)
        request.body = body
        if grant:
            request.allow(grant)
        return self.relay(request)

    def relay(self, request: ClientRequest, refusal: Exception | None = None) -> Relay:
        """`open` for a driver that has looked at the request, and may have a `refusal` for it."""
        request.reply.receipt.tenant = request.tenant
        return Relay(self._steps(request, refusal), request.reply, self.timing)

    def _steps(self, request: ClientRequest, refusal: Exception | None) -> Steps:
        try:
            if refusal:
                raise refusal
            request.check_keys()
            if job := request.body_job:
                request.body_job = None
                request.body = yield job
            yield from self._dispatch(request)
        finally:
            self.options.budget.release(request)

    def _dispatch(self, request: ClientRequest) -> Steps:
        route, method, options = request.route, request.method, self.options
        if route is None:
            if method == "GET" and (models := _MODELS.search(request.path)):
                from streamfsm.gateway.queries import describe_models

                return describe_models(request, options, models["name"])
            if not _is_state_route(request.path):
                raise ApiError("", why_no_route(request.path), 404, code="not_found")
            return _serve_state(request, options)
        if method != "POST":
            raise ApiError.of(ApiError("", "This route takes POST.", 405).failure, headers={"allow": "POST"})
        if route.stream and request.query.get("alt") != "sse":
            raise ApiError("", "Streams are served as server-sent events only: add ?alt=sse to the URL.")
        return _count(request, options) if route.counts_tokens else _answer(request, options)


# The state layer and the queries are imported where they are used, so that others do not pay for them.


def _answer(request: ClientRequest, options: Options) -> Steps:
    reply, seen = request.reply, None
    reply.receipt.is_answer = True
    if request.dialect == "responses" and options.resolves_state:
        seen = yield peek_at(request, options)
        if (
            seen.needs_resolving
            or (seen.uses_store and options.store is not None)
            or request.chains is not None
        ):
            from streamfsm.gateway import stored

            if resolved := (yield from stored.resolve(request, options, "create")):
                return (yield from stored.respond(request, options, resolved, seen))
    reply.send_answer(answer_of((yield from ask_model(request, options, seen))))


def _count(request: ClientRequest, options: Options) -> Steps:
    from streamfsm.gateway import queries, stored

    if request.dialect == "responses" and (
        resolved := (yield from stored.resolve(request, options, "input_tokens"))
    ):
        request.body = yield Run(resolved.take_body, resolved.size)
    yield from queries.count_tokens(request, options)


def _serve_state(request: ClientRequest, options: Options) -> Steps:
    from streamfsm.gateway import stored
    from streamfsm.state.routes import purpose_of

    if request.method != "POST" or purpose_of(request.path) != "compact":
        return (yield from stored.look_up(request, options))
    request.reply.receipt.is_answer = True
    resolved = yield from stored.resolve(request, options, "compact")
    assert resolved is not None
    yield from stored.respond(request, options, resolved, None)


def _is_state_route(path: str) -> bool:
    if not _STATE_PATH.search(path):
        return False
    from streamfsm.state.routes import base_of

    return base_of(path) is not None
