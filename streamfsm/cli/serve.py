"""`streamfsm serve`: the translating proxy."""

import asyncio
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from streamfsm.cli.common import PORT, serving
from streamfsm.cli.options import proxy_options, secret_in, settings_from
from streamfsm.core.urls import is_loopback

if TYPE_CHECKING:
    from streamfsm.gateway.agents import ModelInfo
    from streamfsm.gateway.config import Config


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=PORT, default=8787, help="0 takes a free port.")
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Processes that share the port.")
@click.option(
    "--token-env", "token", metavar="VAR", callback=secret_in, help="The variable with a client token."
)
@click.option("--check", is_flag=True, help="Check the options and the configuration, and do not serve.")
@proxy_options
def serve(host: str, port: int, workers: int, check: bool, log_level: str, **options: Any) -> None:
    """Serve all four APIs in front of one provider, or of several.

    With --upstream and no --key-env, each client's own key is passed on.
    """
    with serving(), ExitStack() as stack:
        from streamfsm.gateway.agents import ready_settings
        from streamfsm.gateway.catalog import configured_models
        from streamfsm.server.run.start import prepare, run
        from streamfsm.store import choose

        store, about_store = choose(options["store"], workers)
        settings = settings_from(options, stack, store=store)
        config = settings.configuration()
        if check:
            prepare(settings, host)
            return click.echo(f"The configuration is valid. {about_store}")
        token_variable = "STREAMFSM_TOKEN" if settings.token or config.users is not None else None
        passes_key = config.passes_key and not options["replay"]

        models = configured_models(config) or ([] if options["replay"] else _local_model(config))

        def find(name: str) -> str | None:
            return next((own for own, targets in config.models.items() if targets == config.find(name)), None)

        def announce(url: str) -> None:
            advice = ready_settings(url, models, token_variable, passes_key, find)
            click.echo(f"Listening on {url}\n\n{advice}\n{about_store}")

        run(settings, host, port, workers, log_level, announce)


def _local_model(config: "Config") -> list["ModelInfo"]:
    """Only a server on this machine is asked, so that no start waits for a distant provider."""
    from streamfsm.launch.models import only_listed_model

    target = config.targets[0]
    is_local = is_loopback(urlsplit(target.url).hostname or "") and not target.key_command
    with suppress(TimeoutError):
        return asyncio.run(asyncio.wait_for(only_listed_model(config, 1), 1)) if is_local else []
    return []
