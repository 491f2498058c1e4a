"""`streamfsm doctor`: try a provider with the user's own key."""

import asyncio
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from streamfsm.cli.launcher import Launcher, in_one_line, with_usual_config
from streamfsm.cli.options import proxy_options, settings_from
from streamfsm.core.text import printable
from streamfsm.profiles import built_in

if TYPE_CHECKING:
    from streamfsm.doctor.run import Diagnosis
    from streamfsm.gateway.config import Config


@click.command(
    cls=Launcher,
    context_settings={"show_default": True},
    helps={"model": "The model to try.  [default: all in the configuration, or the provider's only one]"},
    unused=(
        *("--allow-host", "--strict", "--reset-tool-choice", "--cache-prompt", "--calls", "--attempts"),
        *("--truncation", "--idle-timeout", "--keepalive", "--shutdown-grace", "--body-budget"),
        *("--prefix-cache", "--store", "--store-days", "--store-size", "--record", "--log-level"),
    ),
)
@proxy_options
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    default=".",
    help="The profile file to write, or a folder for one of a new name.",
)
def doctor(model: str | None, output: Path, **options: Any) -> None:
    """Find what a provider takes, and write its profile.

    It sends a few tiny requests with your key. The status is 1 if a model or a key gives no answer.
    """
    with in_one_line(), ExitStack() as stack:
        from streamfsm.doctor.run import diagnose_all

        settings = settings_from(with_usual_config(options), stack)
        config = settings.configuration()
        # Checked now, before any request is paid for.
        if not output.is_dir() and len({target.name for target in config.targets}) > 1:
            raise click.UsageError("Give --output a folder: each provider gets a profile of its own.")
        if not output.parent.is_dir():
            raise click.UsageError(
                f"Give --output a folder that exists, not {printable(str(output.parent))}."
            )
        found = asyncio.run(diagnose_all(config, settings, model, _write))
        for provider in dict.fromkeys(each.target.name for each in found):
            own = [each for each in found if each.target.name == provider and each.profile]
            if any(each.differs for each in own):
                _save(own, config, options, output)
            elif own:
                click.echo(f"\nThe profile {printable(own[0].target.profile.name)} needs no change.")
    sys.exit(0 if all(each.profile and each.keys_work for each in found) else 1)


def _write(text: str, ends_line: bool) -> None:
    click.echo(printable(text), nl=ends_line)


def _save(found: list["Diagnosis"], config: "Config", options: Mapping[str, Any], output: Path) -> None:
    from streamfsm.doctor.writing import profile_text

    first = found[0].target
    source = options["profile"] or (first.profile.name if first.profile.name in built_in() else "default")
    # The file replaces the provider's profile, so models that were not examined must keep what they had.
    profiles = {each.model: each.profile for each in config.targets if each.name == first.name and each.model}
    profiles |= {each.target.model or "": each.profile for each in found if each.profile}
    flags = ""
    if options["upstream"]:  # Otherwise the profile would send prompts to its own vendor, or nowhere.
        place: dict[str, Any] = {"dialect": first.dialect}
        if urlsplit(first.url).query:  # It may hold a key.
            flags += " and the same --upstream"
        else:
            place["url"] = first.url
        profiles = {name: profile.updated(place) for name, profile in profiles.items()}
    if any(options[name] for name in ("key", "headers", "body_fields")):
        flags += ", and the same key, headers and body fields"
    text = profile_text(source, profiles)
    click.echo(f"\n{text}")
    if output.is_dir():
        stem = re.sub(r"[^\w.-]", "-", first.name or first.profile.name).removesuffix("-doctor")
        paths = (output / f"{stem}-doctor{f'-{number}' if number > 1 else ''}.toml" for number in count(1))
        output = next(path for path in paths if not path.exists())
    output.write_text(text, encoding="utf-8")
    if first.name:
        how = f"Name it as `profile` in [providers.{first.name}]"
    else:
        how = f"Use it with --profile {shlex.quote(str(output))}{flags}"
    click.echo(printable(f"Saved as {output}. {how}"))
