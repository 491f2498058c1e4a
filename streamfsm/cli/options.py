"""The options of the commands that start the proxy, and the `Settings` that they make."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from streamfsm.cli.common import INPUT_FILE
from streamfsm.cli.replay import read_answers
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import MIB, Limits
from streamfsm.dialects import DIALECTS

if TYPE_CHECKING:
    from streamfsm.search import Search
    from streamfsm.server import Settings

Command = TypeVar("Command", bound=Callable[..., Any])

_NOT_BESIDE_CONFIG = {
    "upstream": "--upstream",
    "replay": "--replay",
    "upstream_dialect": "--upstream-dialect",
    "profile": "--profile",
    "model": "--model",
    "key": "--key-env",
    "key_command": "--key-command",
    "pass_headers": "--pass-header",
    "headers": "--header",
    "body_fields": "--body-field",
}
_SECONDS = click.FloatRange(0, 86400, min_open=True)


def secret_in(context: click.Context, parameter: click.Parameter, variable: str | None) -> str | None:
    if variable is None:
        return None
    if not (secret := os.environ.get(variable, "").strip()):
        # The name is not repeated, in case the key itself was given by mistake.
        raise click.BadParameter("give the name of an environment variable that is set")
    return secret


def _split(pairs: tuple[str, ...], separator: str, parameter: click.Parameter) -> dict[str, str]:
    parts = [pair.partition(separator) for pair in pairs]
    if not all(name.strip() and found for name, found, _ in parts):
        raise click.BadParameter(f"write it as {parameter.metavar}")
    return {name.strip(): value.strip() for name, _, value in parts}


def _command(context: click.Context, parameter: click.Parameter, line: str | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(line or ""))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _headers(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    return _split(pairs, ":", parameter)


def _body_fields(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    try:
        return {name: msgspec.json.decode(value) for name, value in _split(pairs, "=", parameter).items()}
    except JSON_ERRORS:
        raise click.BadParameter("the value must be JSON, so a string needs its double quotes") from None


def _limits(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Limits:
    try:
        return Limits(**{name: int(value) for name, value in _split(pairs, "=", parameter).items()})
    except (TypeError, ValueError):
        names = ", ".join(Limits.__struct_fields__)
        raise click.BadParameter(f"give a positive whole number for one of {names}") from None


def _search(context: click.Context, parameter: click.Parameter, spec: str | None) -> "Search | None":
    if spec is None:
        return None
    from streamfsm.search.backends import Search, find_backend

    name, _, url = spec.partition("=")
    try:
        variable = find_backend(name).key_env
        if variable is None:
            return Search(name, url or None)
        if url:  # The usual key goes only to the usual address.
            raise ValueError(f"another address for {name} goes in a configuration's [search] table")
        if not (key := os.environ.get(variable, "").strip()):
            raise ValueError(f"set {variable} to your key")
        return Search(name, key=key, key_env=variable)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_OPTIONS = [
    click.option("--upstream", metavar="URL", help="The provider's base URL, ending in /v1 or /v1beta."),
    click.option("--config", type=click.Path(dir_okay=False), help="Providers, models and routes, in TOML."),
    click.option("--replay", type=INPUT_FILE, multiple=True, help="Answer from recordings instead."),
    click.option(
        "--upstream-dialect", type=click.Choice(DIALECTS), show_default="the profile's or the recording's"
    ),
    click.option(
        "--profile",
        help="A provider profile's name, or a TOML file. Alone, it gives the URL and the key too.",
    ),
    click.option("--model", help="Ask for this model, whatever the client names."),
    click.option(
        "--key-env", "key", metavar="VAR", callback=secret_in, help="The variable with the upstream's key."
    ),
    click.option(
        "--key-command",
        metavar="COMMAND",
        callback=_command,
        help="A command that prints the upstream's key.",
    ),
    click.option(
        "--pass-header",
        "pass_headers",
        metavar="NAME",
        multiple=True,
        help="Pass on this header of the client's.",
    ),
    click.option(
        "--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Accept this Host as well."
    ),
    click.option(
        "--header", "headers", metavar="NAME:VALUE", multiple=True, callback=_headers, help="Send upstream."
    ),
    click.option(
        "--body-field",
        "body_fields",
        metavar="NAME=JSON",
        multiple=True,
        callback=_body_fields,
        help="Set in the upstream's body; null removes it.",
    ),
    click.option(
        "--search",
        metavar="searxng=URL|brave|tavily|exa",
        callback=_search,
        help="Search the web for models whose provider cannot.",
    ),
    click.option("--strict", is_flag=True, help="Refuse a request that would lose something."),
    click.option("--reset-tool-choice", is_flag=True, help="Lift a forced tool that the last turn answered."),
    click.option("--cache-prompt", is_flag=True, help="Place cache breakpoints for an Anthropic upstream."),
    click.option(
        "--calls",
        type=click.Choice(["held", "streamed"]),
        default="held",
        help="A held call leaves only when its answer has finished.",
    ),
    click.option(
        "--attempts",
        type=click.IntRange(1, 100),
        show_default="3, for broken answers only",
        help="Upstream requests for one answer. If given, refusals are retried too.",
    ),
    click.option(
        "--truncation",
        type=click.Choice(["incomplete", "failed"]),
        default="incomplete",
        help="How a cut stream is reported. Codex retries only a failed one.",
    ),
    click.option("--starts-in-think", is_flag=True, help="The model's answers begin inside a <think> block."),
    click.option(
        "--connect-timeout", type=_SECONDS, default=10, metavar="SECONDS", help="To reach the upstream."
    ),
    click.option(
        "--idle-timeout", type=_SECONDS, default=300, metavar="SECONDS", help="Of silence in a stream."
    ),
    click.option(
        "--answer-timeout", type=_SECONDS, default=600, metavar="SECONDS", help="For a whole answer."
    ),
    click.option(
        "--keepalive", type=_SECONDS, default=15, metavar="SECONDS", help="Between keep-alive frames."
    ),
    click.option(
        "--shutdown-grace",
        type=click.FloatRange(0, 86400),
        default=5,
        metavar="SECONDS",
        help="For streams to finish after a signal.",
    ),
    click.option(
        "--limit", "limits", metavar="NAME=N", multiple=True, callback=_limits, help="Such as max_calls=64."
    ),
    click.option(
        "--body-budget",
        type=click.IntRange(min=1),
        default=256,
        metavar="MIB",
        help="For all requests' bodies and histories.",
    ),
    click.option(
        "--prefix-cache",
        type=click.IntRange(min=0),
        default=64,
        metavar="MIB",
        help="For turns that have been converted. 0 keeps none.",
    ),
    click.option(
        "--store",
        envvar="STREAMFSM_STORE",
        metavar="PATH|URL|memory|none",
        show_default="SQLite in your state folder",
        help="Where responses are stored. A URL is valkey:// or redis://.",
    ),
    click.option(
        "--store-days", type=click.FloatRange(0, min_open=True), default=30, help="Until they expire."
    ),
    click.option("--store-size", type=click.IntRange(min=1), metavar="MIB", help="The store's size cap."),
    click.option("--record", type=click.Path(file_okay=False), help="Save each request and raw answer here."),
    click.option("--log-level", type=click.Choice(["warning", "info", "debug"]), default="info"),
]


def proxy_options(command: Command) -> Command:
    """All of `serve`'s options but its address, workers and token."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def settings_from(options: Mapping[str, Any], stack: ExitStack, **overrides: Any) -> "Settings":
    """Call it inside `serving()`. The provider that `--replay` starts runs until `stack` closes."""
    from streamfsm.server import Settings
    from streamfsm.store import choose

    given = {name: value for name, value in options.items() if value is not None and name != "log_level"}
    given["body_budget"] *= MIB
    given["prefix_cache"] *= MIB
    given["store"], _ = choose(given.get("store"), workers=1)
    if "store_size" in given:
        given["store_bytes"] = given.pop("store_size") * MIB
    if "key" in given and given.get("key_command"):
        raise click.UsageError("Give either --key-env or --key-command, not both.")
    if "config" in given:
        if flag := next((flag for name, flag in _NOT_BESIDE_CONFIG.items() if given.get(name)), None):
            raise click.UsageError(f"Leave out {flag}: with --config, the file describes the providers.")
    elif given.get("replay"):
        if "upstream" in given:
            raise click.UsageError("Give either --upstream URL or --replay FILE, not both.")
        from streamfsm.testing.provider import FakeProvider

        provider = FakeProvider(
            *read_answers(given["replay"], given.get("upstream_dialect")), keeps_requests=False
        )
        given["upstream"] = stack.enter_context(provider).url
        given["upstream_dialect"] = provider.dialect
        given.setdefault("attempts", 1)  # A retry would be given the next recording.
    else:
        given |= _from_profile(given)
    given.pop("replay", None)
    return Settings(**given | overrides)


def _from_profile(given: Mapping[str, Any]) -> dict[str, Any]:
    """The profile's key goes only to the profile's URL: beside --upstream, each client's own is passed on."""
    from streamfsm.profiles import load_profile

    profile = load_profile(given.get("profile", "default"))
    if "upstream" in given:
        return {}
    if "profile" not in given:
        raise click.UsageError(
            "Give --profile NAME, --config FILE, or either --upstream URL or --replay FILE."
        )
    if not profile.url:
        raise click.UsageError(f"The profile {profile.name} has no fixed address: give --upstream URL too.")
    if "key" in given or given.get("key_command") or not profile.key_env:
        return {"upstream": profile.url}
    if not (key := os.environ.get(profile.key_env, "").strip()):
        raise click.UsageError(f"Set {profile.key_env} to your key, or name another variable with --key-env.")
    return {"upstream": profile.url, "key": key}
