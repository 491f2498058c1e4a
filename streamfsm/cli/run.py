"""`streamfsm run`: a coding agent on a proxy of its own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from streamfsm.cli.common import printable
from streamfsm.cli.options import proxy_options, settings_from
from streamfsm.cli.replay import serving


class _OneLine(click.ClickException):
    exit_code = 2


@contextmanager
def in_one_line() -> Iterator[None]:
    """Report what stops a start as the line that says what to do, without the usage around it."""
    try:
        with serving():
            from streamfsm.launch.recipe import CannotLaunch

            try:
                yield
            except CannotLaunch as error:
                raise _OneLine(printable(str(error))) from None
    except click.UsageError as error:
        raise _OneLine(error.format_message()) from None


class Launcher(click.Command):
    """A command with the proxy's options, some of which mean something else here."""

    def __init__(self, *args: Any, helps: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for option in self.params:
            if isinstance(option, click.Option):
                option.help = helps.get(option.name or "", option.help)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            raise _OneLine(" ".join(error.format_message().split())) from None
        except click.NoSuchOption as error:
            if any(isinstance(parameter, click.Argument) for parameter in self.params):
                raise _OneLine(f"{error.format_message()} Put the client's arguments after `--`.") from None
            raise


@click.command(
    cls=Launcher,
    context_settings={"show_default": True},
    helps={
        "model": "The model to start with. It also serves every name that is no other model's.",
        "attempts": "Upstream requests for one answer.  [default: the configuration's, or 3]",
    },
)
@click.argument("client", type=click.Choice(["codex", "claude", "gemini"]))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGUMENTS]")
@proxy_options
@click.option(
    "--context-window",
    type=click.IntRange(min=1024),
    metavar="TOKENS",
    help="Of that model.  [default: the configuration's, the provider's, or 128000]",
)
def run(
    client: str, arguments: tuple[str, ...], model: str | None, context_window: int | None, **options: Any
) -> None:
    """Start Codex, Claude Code or Gemini CLI on your provider.

    It gets a proxy of its own, and none of your files is changed. ARGUMENTS go to the client.
    """
    if sys.platform == "win32":
        raise _OneLine("On Windows, use this command in WSL, or use `streamfsm serve`.")
    with in_one_line(), ExitStack() as stack:
        from streamfsm.launch.process import signals_held
        from streamfsm.launch.session import find_client, run_session

        find_client(client)
        with signals_held():  # --replay starts a thread, which must not take the client's signals
            settings = settings_from(options, stack)
        status = run_session(
            client,
            arguments,
            settings,
            model=model,
            window=context_window,
            level=options["log_level"],
            say=lambda line: click.echo(printable(line), err=True),
        )
    sys.exit(status)
