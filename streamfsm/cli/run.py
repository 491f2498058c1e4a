"""`streamfsm run`: a coding agent on a proxy of its own."""

import sys
from contextlib import ExitStack
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from streamfsm.cli.launcher import CannotStart, Launcher, in_one_line, with_usual_config
from streamfsm.cli.options import proxy_options, settings_from
from streamfsm.core.text import printable


@click.command(
    cls=Launcher,
    context_settings={"show_default": True},
    helps={
        "model": "The model to start with. It also serves every name that is no other model's.",
        "attempts": "Upstream requests for one answer.  [default: the configuration's, or 3]",
        "truncation": "How a cut stream is reported.  [default: as the client retries it]",
    },
    unused=("--allow-host", "--shutdown-grace"),
)
@click.argument("client", metavar="AGENT|COMMAND", required=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGUMENTS]")
@proxy_options
@click.option(
    "--context-window",
    type=click.IntRange(min=1024),
    metavar="TOKENS",
    help="Of that model.  [default: the configuration's, the provider's, the catalogue's, or 128000]",
)
@click.option(
    "--max-output-tokens",
    type=click.IntRange(min=1),
    metavar="TOKENS",
    help="For one answer of that model.  [default: its own cap, within an eighth of the window]",
)
def run(
    client: str | None,
    arguments: tuple[str, ...],
    model: str | None,
    context_window: int | None,
    max_output_tokens: int | None,
    **options: Any,
) -> None:
    """Start a coding agent, or any command, on your provider.

    AGENT is codex, claude, gemini, opencode, pi or qwen. Any other command, given after `--`, gets the SDKs'
    variables. Each has a proxy of its own. With no provider named, the configuration in its usual place is
    used, which on Linux is ~/.config/streamfsm/config.toml.
    """
    if sys.platform == "win32":
        raise CannotStart("On Windows, use this command in WSL, or use `streamfsm serve`.")
    with in_one_line(), ExitStack() as stack:
        from streamfsm.launch.process import signals_held
        from streamfsm.launch.session import AGENTS, find_client, run_session

        if client is None:
            raise CannotStart(f"Name one of {', '.join(AGENTS)}, or give any command after `--`.")
        agent, _ = find_client(client)
        with signals_held():  # --replay starts a thread, which must not take the client's signals
            settings = settings_from(with_usual_config(options), stack)
        if click.get_current_context().get_parameter_source("truncation") is ParameterSource.DEFAULT:
            settings = replace(settings, truncation=agent.truncation)
        status = run_session(
            client,
            arguments,
            settings,
            model=model,
            window=context_window,
            cap=max_output_tokens,
            level=options["log_level"],
            is_replay=bool(options["replay"]),
            say=lambda line: click.echo(printable(line), err=True),
        )
    sys.exit(status)
