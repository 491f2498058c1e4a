"""What all of one app's requests share: its gateway, its hooks, its log and its connections."""

import asyncio
import math
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from mmap import mmap
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Scope

from streamfsm.adapters.asgi_response import is_shutting_down
from streamfsm.core.failure import ApiError
from streamfsm.core.jobs import Run
from streamfsm.core.redaction import Redactor, worth_hiding
from streamfsm.core.upstream_errors import read_error
from streamfsm.gateway.commands import Done
from streamfsm.gateway.config import Config, User
from streamfsm.gateway.gateway import Gateway
from streamfsm.gateway.receipt import Receipt
from streamfsm.gateway.reply import Reply
from streamfsm.gateway.request import ClientRequest, Grant
from streamfsm.offload import offload
from streamfsm.recovery import Tried
from streamfsm.server.access_log import log, log_attempt, log_error, log_request
from streamfsm.server.auth import Address, authenticate, forbidden
from streamfsm.server.http_client.pool import Network, Pool
from streamfsm.server.metrics import Metrics
from streamfsm.server.settings import Settings
from streamfsm.server.timers import Ticker
from streamfsm.store import open_store

Authorize = Callable[[HTTPConnection, str | None], Grant | Awaitable[Grant | None] | None]
OnEnd = Callable[[Receipt], object]

TENANT = "streamfsm.tenant"  # A host's middleware may name the tenant under this key of the scope.
METRICS = "/metrics"
PROBES = ("/health", "/api/hello")  # The second is Claude Code's, which it sends with no token.

_GATEWAY_SETTINGS = (
    "attempts", "keepalive", "idle_timeout", "answer_timeout", "body_budget", "limits", "strict",
    "reset_tool_choice", "cache_prompt", "truncation", "starts_in_think", "calls", "prefix_cache",
)  # fmt: skip


class LoopState:
    """The part of a proxy that belongs to one event loop."""

    def __init__(self, settings: Settings, network: Network, tick_period: float) -> None:
        self.ticker = Ticker(tick_period)
        self.pool = Pool(network, settings.connect_timeout)
        self.is_told_to_close = False  # If not, it has to look for the host's shutdown itself.
        self.hooks: set[asyncio.Future[Any]] = set()
        self._grace = settings.shutdown_grace
        self._closing_at = math.inf

    def close_in(self, seconds: float) -> None:
        """End every request, each with its terminal event, once that time has passed."""
        loop = self.ticker.loop
        if (at := loop.time() + seconds) < self._closing_at:
            self._closing_at = at
            loop.call_later(seconds + 0.002, self.ticker.tick)  # A timer may be a millisecond early.

    def closing_time(self) -> float:
        """When requests must end."""
        if not self.is_told_to_close and self._closing_at == math.inf and is_shutting_down():
            self.close_in(self._grace)
        return self._closing_at


class Proxy:
    """A gateway with a server's concerns: who may call, what is logged, and a configuration that changes."""

    def __init__(
        self,
        settings: Settings,
        authorize: Authorize | None = None,
        on_end: OnEnd | None = None,
        memory: mmap | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.write_line: Callable[[str], None] = log.info
        self._network = Network()
        self._authorize = authorize
        self._on_end = on_end
        self._users: dict[str, User] | None = None
        self._thread = threading.local()
        self._file = settings.config if isinstance(settings.config, str) else None
        self._file_seen = self._look_at_file()
        names_none = settings.upstream is None and settings.config is None and settings.profile == "default"
        config = Config(models={}) if authorize and names_none else settings.configuration()
        if settings.search and not config.search:
            config = config.with_search(settings.search)
        self.gateway = Gateway(
            config=config,
            store=open_store(settings.store, days=settings.store_days, max_bytes=settings.store_bytes),
            router_memory=memory,
            **{name: getattr(settings, name) for name in _GATEWAY_SETTINGS},
        )
        self._adopt(config)
        if settings.record is not None:
            Path(settings.record).mkdir(0o700, parents=True, exist_ok=True)

    def loop_state(self) -> LoopState:
        """That of the running loop. It is made on first use, since a mounted app has no start-up."""
        state: LoopState | None = getattr(self._thread, "state", None)
        if state is None or state.ticker.loop is not asyncio.get_running_loop():
            state = self._thread.state = LoopState(
                self.settings, self._network, self.gateway.timing.tick_period
            )
        return state

    def new_request(self, method: str, path: str, query: str, headers: Mapping[str, str]) -> ClientRequest:
        if self._file is not None:
            self.reload(if_changed=True)
        request = ClientRequest(method, path, query, headers, self._secrets)
        request.on_attempt = self._attempt_ended
        return request

    def request_of(self, scope: Scope, path: str) -> ClientRequest:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        query = scope.get("query_string", b"").decode("latin-1")
        request = self.new_request(scope.get("method", "POST"), path, query, headers)
        request.tenant = scope.get(TENANT)
        return request

    def authenticate(self, request: ClientRequest, address: Address | None) -> None:
        """Raises `ApiError` if the request may not go on."""
        authenticate(request, address, self.settings, self._users, self._is_local_only)
        if request.path == METRICS and request.user and not request.user.reads_metrics:
            raise forbidden("This user may not read the metrics.")

    async def authorize(self, request: ClientRequest, scope: Scope) -> None:
        """Raises `ApiError` if an embedder's hook refuses the request."""
        if self._authorize is None:
            return
        try:
            grant = self._authorize(HTTPConnection(scope), request.keys[0] if request.keys else None)
            grant = await grant if isawaitable(grant) else grant
        except HTTPException as error:
            request.tenant = scope.get(TENANT, request.tenant)  # The hook may say whom it refuses.
            failure = read_error({"message": error.detail}, error.status_code)
            raise ApiError.of(failure, "", {k.lower(): v for k, v in (error.headers or {}).items()}) from None
        if not isinstance(grant, Grant):
            raise ApiError("", "The API key is not known.", 401, code="invalid_api_key")
        request.allow(grant)

    def account(self, done: Done, redact: Redactor) -> None:
        """Tell the metrics, the log and the hook of a request that has ended."""
        receipt = done.receipt
        if done.error is not None:
            log_error(done.error, receipt.request_id)
        if receipt.path == METRICS or (receipt.path in PROBES and receipt.status == 200):
            return
        self.metrics.count_request(receipt)
        if receipt.tenant in self._user_names:  # Clients choose other names, so those make no series.
            self.metrics.count_for_user(receipt, receipt.model if receipt.model in self._model_names else "")
        if self._has_fallbacks and receipt.asked_model:
            receipt.fallback_from = self._passed_over(receipt)
        log_request(receipt, redact, self.write_line)
        if self._on_end is None:
            return
        try:
            if isawaitable(pending := self._on_end(receipt)):
                # It gets a task of its own, so that it runs to its end even if the request was cancelled.
                hooks = self.loop_state().hooks
                hooks.add(hook := asyncio.ensure_future(_log_failure_of(pending)))
                hook.add_done_callback(hooks.discard)
        except Exception:
            log.exception("The on_end hook failed.")

    def reload(self, if_changed: bool = False) -> None:
        seen, self._file_seen = self._file_seen, self._look_at_file()
        if self._file is None or (if_changed and seen == self._file_seen):
            return
        try:
            self._adopt(self.settings.configuration())
        except ValueError as error:
            self.metrics.note_reload(False)
            log.warning("The configuration stays as it was: %s", error)
        else:
            self.metrics.note_reload(True)
            log.info("The configuration was read again.")

    async def aclose(self) -> None:
        state = self.loop_state()
        state.pool.close()
        await asyncio.gather(*state.hooks)
        if (store := self.gateway.options.store) is not None:
            await offload(Run(store.close, waits=True))

    def _passed_over(self, receipt: Receipt) -> str | None:
        """The attempts do not show every fallback, since a target in cooldown is not even asked."""
        if any(note.code == "rerouted" for note in receipt.notes):  # The first target did not fail.
            return None
        targets = self.gateway.options.router.config.find(receipt.asked_model or "")
        places = [(target.name or None, target.model) for target in targets]
        served = receipt.provider, receipt.model
        return str(targets[0]) if served in places and served != places[0] else None

    def _attempt_ended(self, tried: Tried, reply: Reply) -> None:
        self.metrics.count_attempt(tried)
        if tried.then or tried.number > 1:  # A lone attempt is told by the request's own line.
            log_attempt(tried, reply.receipt.request_id, reply.redact)

    def _adopt(self, config: Config) -> None:
        for target in config.targets:
            self._network.endpoint(target.url)  # A fault in the environment then shows at the start.
        self.gateway.configure(config)
        if config.users is not None or self._users is not None:  # Removing the last user lets nobody in.
            self._users = config.users or {}
        self._user_names = {user.name for user in (self._users or {}).values()}
        self._model_names = {target.model for target in config.targets}
        self._has_fallbacks = any(len(targets) > 1 for targets in config.models.values())
        self._secrets = worth_hiding([self.settings.token or "", *self.gateway.secrets])
        self._is_local_only = config.holds_key and self._authorize is None

    def _look_at_file(self) -> object:
        try:
            found = os.stat(self._file) if self._file else None
        except OSError:
            return None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


async def _log_failure_of(hook: Awaitable[object]) -> None:
    try:
        await hook
    except Exception:
        log.exception("The on_end hook failed.")
