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

from streamfsm.core.text import suggestion
from streamfsm.gateway.catalog import configured_models
from streamfsm.gateway.config import Config
from streamfsm.launch.agent import Agent, CannotLaunch, Invocation, ProxyInfo, client_environment, take_option
from streamfsm.launch.checks import check_key_and_model, check_spelling, window_fault
from streamfsm.launch.claude import CLAUDE
from streamfsm.launch.codex import CODEX
from streamfsm.launch.command import COMMAND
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
from streamfsm.launch.opencode import OPENCODE
from streamfsm.launch.pi import PI
from streamfsm.launch.process import drop_held_signals, run_client, signals_held
from streamfsm.launch.qwen import QWEN
from streamfsm.launch.sidecar import Sidecar
from streamfsm.recovery.attempts import DEFAULT_ATTEMPTS
from streamfsm.server import Settings
from streamfsm.server.config_file import load_config

AGENTS = {"codex": CODEX, "claude": CLAUDE, "gemini": GEMINI, "opencode": OPENCODE, "pi": PI, "qwen": QWEN}

_LEAST_USEFUL_WINDOW = 32_000


def find_client(name: str) -> tuple[Agent, str]:
    """The recipe for a command, and its program."""
    agent = AGENTS.get(Path(name).name, COMMAND)
    if path := shutil.which(name):
        return agent, path
    advice = suggestion(name, AGENTS) if agent is COMMAND else f" Install {agent.title}: {agent.install}"
    raise CannotLaunch(f"There is no `{name}` on PATH.{advice}")


def run_session(
    name: str,
    arguments: Sequence[str],
    settings: Settings,
    *,
    model: str | None,
    window: int | None,
    cap: int | None,
    level: str,
    is_replay: bool,
    say: Callable[[str], None],
) -> int:
    """Returns the client's exit status. `settings` names no model, since `model` is only the first."""
    agent, program = find_client(name)
    # The client's own flag has the last word on its model, so the sizes must be that model's.
    asked = take_option(arguments, *agent.model_flags)[0][-1:]
    if isinstance(settings.config, str):
        settings = replace(settings, config=_with_keys_at_hand(settings.config, [model, *asked], say))
    config = settings.configuration()
    log = new_log("command" if agent is COMMAND else Path(name).name)
    sidecar = Sidecar(log)
    try:
        config = asyncio.run(_with_models(config, settings, model, asked, window, is_replay, say))
        first, *others = configured_models(config)
        if fault := window_fault(agent, first.name, first.window):
            if window is None:
                raise CannotLaunch(fault)
            say(f"streamfsm: a window of {window:,} tokens is less than {agent.title}'s usual prompt.")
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
        if status and agent is CODEX and "resume" in arguments and summary and not summary.requests:
            say("streamfsm: Codex resumes a session only on its first provider. Use `fork` for `resume`.")
    return status


def _with_keys_at_hand(path: str, wanted: list[str | None], say: Callable[[str], None]) -> Config:
    """The configuration without the targets whose key is not set. The starting model must keep one."""
    unset: list[str] = []
    config = load_config(path, unset=unset)
    if not unset:
        return config
    variables = ", ".join(dict.fromkeys(unset))
    named = [config.models[name] for name in wanted if name in config.models]
    if not (named[-1] if named else config.routes.get("*", next(iter(config.models.values())))):
        raise CannotLaunch(f"The starting model has no key. These variables are not set: {variables}.")
    say(f"streamfsm: providers are left out, since these variables are not set: {variables}.")
    models, routes = ({k: v for k, v in table.items() if v} for table in (config.models, config.routes))
    return replace(config, models=models, routes=routes)


async def _with_models(
    config: Config,
    settings: Settings,
    model: str | None,
    asked: list[str],
    window: int | None,
    is_replay: bool,
    say: Callable[[str], None],
) -> Config:
    async with opened_pool(settings.connect_timeout) as pool:
        surveys = await survey(pool, config.targets)
    known = config.models or surveys[config.targets[0].url].windows
    model = next((name for name in asked if name in known or not (model or config.models)), model)
    for name in asked:
        check_spelling(name, config, [*known, *filter(None, [model])])
    targets = first_model(config, surveys, model)
    first = targets[0]
    async with opened_pool(settings.connect_timeout) as pool:
        if not is_replay:  # A trial would use up a recording.
            await check_key_and_model(pool, targets, surveys)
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
