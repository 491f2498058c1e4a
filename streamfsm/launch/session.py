"""One run of a client, from finding it to the line that sums it up."""

import asyncio
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from streamfsm.gateway.catalog import configured_models
from streamfsm.gateway.config import Config
from streamfsm.launch.agent import CannotLaunch, Invocation, ProxyInfo, client_environment, take_option
from streamfsm.launch.claude import CLAUDE
from streamfsm.launch.codex import CODEX
from streamfsm.launch.gemini import GEMINI
from streamfsm.launch.logs import new_log
from streamfsm.launch.models import (
    first_model,
    name_of,
    opened_pool,
    running_window,
    survey,
    with_listed_models,
)
from streamfsm.launch.process import drop_held_signals, run_client, signals_held
from streamfsm.launch.sidecar import Sidecar
from streamfsm.recovery.attempts import DEFAULT_ATTEMPTS
from streamfsm.server import Settings

AGENTS = {"codex": CODEX, "claude": CLAUDE, "gemini": GEMINI}

_LEAST_USEFUL_WINDOW = 32_000


def find_client(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise CannotLaunch(f"There is no `{name}` on PATH. Install {AGENTS[name].title}: {AGENTS[name].install}")


def run_session(
    name: str,
    arguments: Sequence[str],
    settings: Settings,
    *,
    model: str | None,
    window: int | None,
    cap: int | None,
    level: str,
    say: Callable[[str], None],
) -> int:
    """Returns the client's exit status. `settings` names no model, since `model` is only the first."""
    agent, program = AGENTS[name], find_client(name)
    config = settings.configuration()
    # The client's own flag has the last word on its model, so the sizes must be that model's.
    asked = take_option(arguments, *agent.model_flags)[0][-1:]
    log = new_log(name)
    sidecar = Sidecar(log)
    try:
        config = asyncio.run(_with_models(config, settings, model, asked, window, say))
        first, *others = configured_models(config)
        models = [first._replace(wanted_cap=cap), *others]
        if cap:
            config = _with_cap(config, first.name, cap)
        token = secrets.token_urlsafe(32)
        url = sidecar.serve(_for_sidecar(settings, config, token), level)
        given = Invocation(list(arguments), client_environment(os.environ, config.secrets))
        # Not in the shared temporary folder, which the clients' sandboxes let commands write to.
        with signals_held(), tempfile.TemporaryDirectory(prefix=f"{log.stem}.", dir=log.parent) as folder:
            proxy = ProxyInfo(url, token, models, lambda n: name_of(config, config.find(n)), Path(folder))
            with agent.prepare(proxy, given) as invocation:
                status = run_client([program, *invocation.arguments], invocation.environment)
            drop_held_signals()
    except BaseException:
        sidecar.stop()
        if not log.stat().st_size:
            log.unlink()
        raise
    summary = sidecar.stop()
    with suppress(OSError):  # the terminal may be gone
        say(f"streamfsm: {summary.line() if summary else 'the proxy stopped early'}; log: {log}")
    return status


async def _with_models(
    config: Config,
    settings: Settings,
    model: str | None,
    asked: list[str],
    window: int | None,
    say: Callable[[str], None],
) -> Config:
    unsized = [target for target in config.targets if not (target.model and target.profile.stated_window)]
    async with opened_pool(settings.connect_timeout) as pool:
        surveys = await survey(pool, unsized)
    if config.models:
        model = next((name for name in asked if name in config.models), model)
    else:
        listed = surveys[config.targets[0].url].windows
        model = next((name for name in asked if name in listed or model is None), model)
    first = first_model(config, surveys, model)[0]
    async with opened_pool(settings.connect_timeout) as pool:
        running = await running_window(pool, first)
    stated = window or first.profile.stated_window
    if running and running < (stated or _LEAST_USEFUL_WINDOW):
        say(
            f"streamfsm: Ollama runs {first.model} with {running:,} tokens of context, and silently drops "
            "what does not fit. Start it with a larger OLLAMA_CONTEXT_LENGTH."
        )
    return with_listed_models(config, surveys, model, window or (None if stated else running))


def _with_cap(config: Config, name: str, cap: int) -> Config:
    """The proxy must not lower the user's cap to the catalogue's."""
    before = config.models[name]
    after = tuple(t.using(t.key, t.profile.updated({"max_output_tokens": cap})) for t in before)
    routes = {pattern: after if targets == before else targets for pattern, targets in config.routes.items()}
    return replace(config, models=config.models | {name: after}, routes=routes)


def _for_sidecar(settings: Settings, config: Config, token: str) -> Settings:
    return replace(
        settings,
        config=replace(config, passes_key=False),
        token=token,
        attempts=settings.attempts
        or config.attempts
        or (1 if settings.calls == "streamed" else DEFAULT_ATTEMPTS),
        shutdown_grace=0,  # by then there is nobody to answer
        upstream=None,
        key=None,
        headers={},
        body_fields={},
    )
