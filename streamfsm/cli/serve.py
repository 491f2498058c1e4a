"""`streamfsm serve`: the translating proxy."""

import json
import os
from contextlib import ExitStack
from typing import Any, BinaryIO

import click
import msgspec

from streamfsm.cli.common import INPUT_FILE
from streamfsm.cli.replay import PORT, read_answers, serving
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import Limits
from streamfsm.dialects import DIALECTS

_SECONDS = click.FloatRange(0, 86400, min_open=True)


def _secret(context: click.Context, parameter: click.Parameter, variable: str | None) -> str | None:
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


def _banner(url: str, model: str | None, key_variable: str | None) -> str:
    lines = [
        f"Listening on {url}",
        "",
        "# For Codex, in ~/.codex/config.toml:",
        f"model = {json.dumps(model or 'YOUR-MODEL')}",
        'model_provider = "streamfsm"',
        "[model_providers.streamfsm]",
        'name = "streamfsm"',
        f'base_url = "{url.replace("//0.0.0.0:", "//127.0.0.1:").replace("[::]", "[::1]")}/v1"',
        'wire_api = "responses"',
    ]
    return "\n".join([*lines, *([f"env_key = {key_variable}"] if key_variable else []), ""])


@click.command(context_settings={"show_default": True})
@click.option("--upstream", metavar="URL", help="The provider's base URL, ending in /v1 or /v1beta.")
@click.option("--replay", type=INPUT_FILE, multiple=True, help="Answer from recordings instead.")
@click.option("--upstream-dialect", type=click.Choice(DIALECTS), show_default="chat, or the recording's")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=PORT, default=8787, help="0 takes a free port.")
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Processes that share the port.")
@click.option("--profile", default="default", help="A provider profile's name, or a TOML file.")
@click.option("--model", help="Ask for this model, whatever the client names.")
@click.option(
    "--key-env", "key", metavar="VAR", callback=_secret, help="The variable with the upstream's key."
)
@click.option(
    "--token-env", "token", metavar="VAR", callback=_secret, help="The variable with a client token."
)
@click.option(
    "--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Accept this Host as well."
)
@click.option(
    "--header", "headers", metavar="NAME:VALUE", multiple=True, callback=_headers, help="Send upstream."
)
@click.option(
    "--body-field",
    "body_fields",
    metavar="NAME=JSON",
    multiple=True,
    callback=_body_fields,
    help="Set in the upstream's body; null removes it.",
)
@click.option("--strict", is_flag=True, help="Refuse a request that would lose something.")
@click.option("--reset-tool-choice", is_flag=True, help="Lift a forced tool that the last turn answered.")
@click.option("--cache-prompt", is_flag=True, help="Place cache breakpoints for an Anthropic upstream.")
@click.option(
    "--truncation",
    type=click.Choice(["incomplete", "failed"]),
    default="incomplete",
    help="How a cut stream is reported. Codex retries only a failed one.",
)
@click.option("--starts-in-think", is_flag=True, help="The model's answers begin inside a <think> block.")
@click.option(
    "--connect-timeout", type=_SECONDS, default=10, metavar="SECONDS", help="To reach the upstream."
)
@click.option("--idle-timeout", type=_SECONDS, default=300, metavar="SECONDS", help="Of silence in a stream.")
@click.option("--answer-timeout", type=_SECONDS, default=600, metavar="SECONDS", help="For a whole answer.")
@click.option("--keepalive", type=_SECONDS, default=15, metavar="SECONDS", help="Between keep-alive frames.")
@click.option(
    "--shutdown-grace",
    type=click.FloatRange(0, 86400),
    default=5,
    metavar="SECONDS",
    help="For streams to finish after a signal.",
)
@click.option(
    "--limit", "limits", metavar="NAME=N", multiple=True, callback=_limits, help="Such as max_calls=64."
)
@click.option("--record", type=click.Path(file_okay=False), help="Save each request and raw answer here.")
@click.option("--log-level", type=click.Choice(["warning", "info", "debug"]), default="info")
def serve(
    upstream: str | None,
    replay: tuple[BinaryIO, ...],
    upstream_dialect: str | None,
    host: str,
    port: int,
    workers: int,
    log_level: str,
    **options: Any,
) -> None:
    """Serve all four APIs in front of one provider.

    Without --key-env, each client's own key is passed on.
    """
    if bool(upstream) == bool(replay):
        raise click.UsageError("Give either --upstream URL or --replay FILE.")
    with serving(), ExitStack() as stack:
        from streamfsm.server.run import run
        from streamfsm.server.settings import Settings
        from streamfsm.testing.provider import FakeProvider

        if options["token"]:
            key_variable = '"STREAMFSM_TOKEN"  # a variable that holds the client token'
        else:
            key_variable = "" if options["key"] or replay else '"PROVIDER_API_KEY"  # omit if it needs no key'
        if not upstream:
            provider = FakeProvider(*read_answers(replay, upstream_dialect), keeps_requests=False)
            upstream, upstream_dialect = stack.enter_context(provider).url, provider.dialect
        settings = Settings(upstream=upstream, upstream_dialect=upstream_dialect or "chat", **options)
        run(
            settings,
            host,
            port,
            workers,
            log_level,
            lambda url: click.echo(_banner(url, settings.model, key_variable)),
        )
