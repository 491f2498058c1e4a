"""The `streamfsm` command."""

from importlib import import_module
from typing import Any

import click

from streamfsm.cli.output import allow_closed_output, checked_output
from streamfsm.version import describe_build

_COMMANDS = [
    "run", "log", "doctor", "translate", "trace", "convert", "import", "diff", "check", "bench", "serve",
    "replay",
]  # fmt: skip
_SERVERS = ("run", "serve", "replay")


class _Commands(click.Group):
    """The group of all commands. It imports a command's module only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        with checked_output():  # --help and --version print here.
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with checked_output():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(describe_build(), message="streamfsm %(version)s")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Translate between the Chat Completions, Responses, Anthropic and Gemini APIs."""
    if ctx.invoked_subcommand in _SERVERS:
        allow_closed_output()
