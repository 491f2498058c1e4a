"""What `run` and `doctor` share: whatever stops their start is one line, and status 2."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import click

from streamfsm.cli.common import Unreadable, serving
from streamfsm.core.text import printable


class CannotStart(click.ClickException):
    """An agent that `run` could not start."""

    exit_code = 2


@contextmanager
def in_one_line() -> Iterator[None]:
    """Report what stops a start as the line that says what to do, without the usage around it."""
    try:
        with serving():
            from streamfsm.launch.agent import CannotLaunch

            try:
                yield
            except CannotLaunch as error:
                raise CannotStart(printable(str(error))) from None
    except click.ClickException as error:
        raise CannotStart(error.format_message()) from None


def with_usual_config(options: dict[str, Any]) -> dict[str, Any]:
    """The working directory is not looked in, since a cloned project could then choose where keys go."""
    import platformdirs

    if any(options[name] for name in ("config", "profile", "upstream", "replay")):
        return options
    path = platformdirs.user_config_path("streamfsm", appauthor=False) / "config.toml"
    if not path.exists():
        choices = "--profile NAME, --config FILE, --upstream URL or --replay FILE"
        raise click.UsageError(printable(f"Give {choices}, or write a configuration to {path}."))
    return options | {"config": str(path)}


class Launcher(click.Command):
    """A command that takes the options of `serve`, so that one command line does for all three.

    `helps` is for those that mean something else here. The `unused` are left out of the help.
    """

    def __init__(self, *args: Any, helps: dict[str, str], unused: Collection[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for option in self.params:
            if isinstance(option, click.Option):
                option.help = helps.get(option.name or "", option.help)
                option.hidden = option.opts[0] in unused

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except (click.BadParameter, Unreadable) as error:
            raise CannotStart(" ".join(error.format_message().split())) from None
        except click.NoSuchOption as error:
            if any(isinstance(parameter, click.Argument) for parameter in self.params):
                message = f"{error.format_message()} Put the client's arguments after `--`."
                raise CannotStart(message) from None
            raise
