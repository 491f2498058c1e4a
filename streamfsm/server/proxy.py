"""What all of one app's requests share."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from mmap import mmap
from pathlib import Path
from typing import Any

from sse_starlette.sse import AppStatus
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from streamfsm.core.failure import ApiError
from streamfsm.core.redaction import Redactor, worth_hiding
from streamfsm.core.text import quoted
from streamfsm.core.upstream_errors import read_error
from streamfsm.exchange import RequestError
from streamfsm.gateway.budget import BodyBudget
from streamfsm.gateway.config import Config
from streamfsm.gateway.routing import RouteDecision, Router, skim
from streamfsm.recovery.target import secrets_of
from streamfsm.server.access_log import Receipt, hide_keys, log, log_request
from streamfsm.server.auth import Caller, Grant, admit, refusal
from streamfsm.server.http_client.pool import Network, Pool
from streamfsm.server.metrics import Metrics
from streamfsm.server.offload import INLINE_BYTES, Offloader
from streamfsm.server.settings import Settings
from streamfsm.server.ticker import Clock
from streamfsm.server.visit import Visit

Authorize = Callable[[HTTPConnection, str | None], Grant | Awaitable[Grant | None] | None]
OnEnd = Callable[[Receipt], object]

_LONGEST_TICK = 1.0
_TICKS = 4  # in the shortest period, so that nothing is more than two ticks late


class Proxy:
    # These belong to an event loop, so they are made at the first request: a mounted app has no start-up.
    clock: Clock
    pool: Pool
    offloader: Offloader

    def __init__(
        self,
        settings: Settings,
        authorize: Authorize | None = None,
        on_end: OnEnd | None = None,
        memory: mmap | None = None,
    ) -> None:
        self.settings = settings
        self.conversion: dict[str, Any] = {
            name: getattr(settings, name)
            for name in ("strict", "reset_tool_choice", "cache_prompt", "limits")
        }
        self.metrics = Metrics()
        self.network = Network()
        self.budget = BodyBudget(max(settings.body_budget, settings.limits.max_request_bytes))
        self.closing_at = math.inf
        self.write_line: Callable[[str], None] = log.info
        self._authorize = authorize
        self._on_end = on_end
        self._hooks: set[asyncio.Future[Any]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._file = settings.config if isinstance(settings.config, str) else None
        self._file_seen = self._look_at_file()
        names_none = settings.upstream is None and settings.config is None and settings.profile == "default"
        config = Config(models={}) if authorize and names_none else settings.configuration()
        self._router = Router(config, memory, settings.limits)
        self._adopt(config)
        if settings.record is not None:
            Path(settings.record).mkdir(0o700, parents=True, exist_ok=True)

    def prepare(self) -> None:
        """Called before each request."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            settings, self._loop = self.settings, loop
            shortest = min(settings.keepalive, settings.idle_timeout, settings.answer_timeout)
            self.clock = Clock(min(_LONGEST_TICK, shortest / _TICKS))
            self.pool = Pool(self.network, self.clock, settings.connect_timeout)
            self.offloader = Offloader()
            self.closing_at = math.inf
        if self._file is not None:
            self.reload(if_changed=True)

    def reload(self, if_changed: bool = False) -> None:
        seen, self._file_seen = self._file_seen, self._look_at_file()
        if self._file is None or (if_changed and seen == self._file_seen):
            return
        try:
            self._adopt(self.settings.configuration())
        except ValueError as error:
            log.warning("The configuration stays as it was: %s", error)
        else:
            log.info("The configuration was read again.")

    def close_in(self, seconds: float) -> None:
        """End every request, each with its terminal event, once that time has passed."""
        loop = self.clock.loop
        if (at := loop.time() + seconds) < self.closing_at:
            self.closing_at = at
            loop.call_later(seconds + 0.002, self.clock.tick)  # a timer may be a millisecond early

    def notice_shutdown(self) -> None:
        """A mounted app is told only when its requests have ended, but sse-starlette sees the signal."""
        if AppStatus.should_exit:
            self.close_in(self.settings.shutdown_grace)

    async def aclose(self) -> None:
        if self._loop is asyncio.get_running_loop():
            self.pool.close()
            await asyncio.gather(*self._hooks)

    async def admit(self, caller: Caller) -> None:
        admit(caller, self.settings, self._is_local_only)
        if self._authorize is None:
            return
        try:
            grant = self._authorize(HTTPConnection(caller.scope), caller.keys[0] if caller.keys else None)
            caller.grant = await grant if isawaitable(grant) else grant
        except HTTPException as error:
            failure = read_error({"message": error.detail}, error.status_code)
            raise ApiError.of(failure, "", {k.lower(): v for k, v in (error.headers or {}).items()}) from None
        if not isinstance(caller.grant, Grant):
            raise refusal(401, "The API key is not known.", "invalid_api_key")

    async def route(self, visit: Visit, body: bytes) -> RouteDecision:
        caller = visit.caller
        model = caller.route.model if caller.route else None
        if (upstreams := caller.grant.upstreams if caller.grant else None) is None:
            key = caller.keys[0] if caller.keys and not caller.grant else None
            is_cheap = len(body) <= INLINE_BYTES or len(self.config.for_any_name) == 1
            return self._router.route(body if is_cheap else await self._skim(body), model, key)
        if callable(upstreams):
            named = model or (await self._skim(body)).get("model")
            model = named if isinstance(named, str) else ""
            upstreams = upstreams(model)
        if not upstreams:
            raise RequestError("model", f"There is no model {quoted(model or '')}.", 404)
        visit.redact.secrets += secrets_of(upstreams)
        return RouteDecision(upstreams, lambda tried: None)

    def conclude(self, visit: Visit) -> None:
        receipt = visit.receipt
        receipt.status, receipt.seconds = visit.outlet.status, self.clock.loop.time() - visit.started
        receipt.tenant = visit.caller.tenant
        self.account(receipt, visit.redact)

    def account(self, receipt: Receipt, redact: Redactor) -> None:
        hide_keys(receipt, redact)
        self.metrics.count_request(receipt)
        log_request(receipt, redact, self.write_line)
        if self._on_end is None:
            return
        try:
            if isawaitable(pending := self._on_end(receipt)):
                # In a task of its own, so that it runs to its end even if the request was cancelled.
                self._hooks.add(hook := asyncio.ensure_future(_log_failure_of(pending)))
                hook.add_done_callback(self._hooks.discard)
        except Exception:
            log.exception("The on_end hook failed.")

    def _skim(self, body: bytes) -> Awaitable[dict[str, Any]]:
        return self.offloader.run(partial(skim, body, self.settings.limits), len(body))

    def _adopt(self, config: Config) -> None:
        for target in config.targets:
            self.network.endpoint(target.url)  # so that a fault in the environment shows at the start
        own = secrets_of(config.targets)
        self.secrets = worth_hiding([self.settings.token or "", *config.secrets, *own])
        self._is_local_only = bool(own or config.variables) and self._authorize is None
        self.config = self._router.config = config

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
