"""The `streamfsm` command."""

from importlib import import_module

import click

from streamfsm.version import describe_build

_COMMANDS = ["run", "doctor", "translate", "trace", "convert", "check", "serve", "replay"]


class _Commands(click.Group):
    """The group of all commands. It imports a command's module only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(describe_build(), message="streamfsm %(version)s")
def main() -> None:
    """Translate between the Chat Completions, Responses, Anthropic and Gemini APIs."""
