"""Which models there are, and their windows: from the user, else the providers' lists, else the catalogue."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.text import suggestion
from streamfsm.core.urls import join_url
from streamfsm.gateway.agents import ModelInfo
from streamfsm.gateway.catalog import ModelPages, listed
from streamfsm.gateway.config import Config
from streamfsm.launch.agent import CannotLaunch
from streamfsm.recovery import Target
from streamfsm.recovery.key_command import fetch_key
from streamfsm.recovery.target import request_headers
from streamfsm.server.http_client.pool import Network, Pool
from streamfsm.server.http_client.request import NoConnection, fetch

_LIST_SECONDS = 5
_LOAD_SECONDS = 120
_OLLAMA_PORT = 11434
_NAMES_SHOWN = 12
_MAY_BE_THE_KEY = (400, 401, 403)


class _LoadedModel(msgspec.Struct):
    """One entry of Ollama's `/api/ps`."""

    name: str
    context_length: int = 0


class _Loaded(msgspec.Struct):
    """Ollama's `/api/ps`."""

    models: list[_LoadedModel]


class ModelListing(NamedTuple):
    """What asking a provider for its list showed."""

    windows: dict[str, int | None]  # by model; empty if it has no list
    obstacle: str = ""  # why no request to it can work
    refusal: int | None = None  # The list's status, if that may mean a wrong key.


@asynccontextmanager
async def opened_pool(connect_timeout: float) -> AsyncIterator[Pool]:
    pool = Pool(Network(), connect_timeout)
    try:
        yield pool
    finally:
        pool.close()


async def survey(pool: Pool, targets: Iterable[Target]) -> dict[str, ModelListing]:
    """By URL, of all the providers at once."""
    providers = {target.url: target for target in targets}
    found = await asyncio.gather(*(_survey(pool, target) for target in providers.values()))
    return dict(zip(providers, found, strict=True))


async def _survey(pool: Pool, target: Target) -> ModelListing:
    try:
        target = await with_command_key(target)
    except CannotLaunch as error:
        return ModelListing({}, str(error))
    pages, headers = ModelPages(target), request_headers(target, target.dialect, {})
    try:
        async with asyncio.timeout(_LIST_SECONDS):
            while path := pages.next_path():
                status, _, body = await fetch(pool, join_url(target.url, path), headers, None, _LIST_SECONDS)
                if status == 401 and not (target.key or target.headers):
                    how = f"key_env in [providers.{target.name}]" if target.name else "--key-env VAR"
                    return ModelListing(
                        {}, f"The provider wants a key: name the variable that holds it with {how}."
                    )
                if status in _MAY_BE_THE_KEY:
                    return ModelListing({}, refusal=status)
                pages.take(msgspec.json.decode(body) if status == 200 else None)
    except NoConnection as error:
        return ModelListing({}, f"{error.message.rstrip('.')}. Start it, or check its URL.")
    except (ApiError, TimeoutError, *JSON_ERRORS):  # Many providers answer well and have no list.
        return ModelListing({})
    return ModelListing({model.name: model.window for model in pages.models if model.name.isprintable()})


async def with_command_key(target: Target) -> Target:
    if not target.key_command:
        return target
    try:
        return target.using(await asyncio.to_thread(fetch_key, target.key_command))
    except ApiError as error:
        raise CannotLaunch(error.message) from None


async def only_listed_model(config: Config, connect_timeout: float) -> list[ModelInfo]:
    """The model of a provider that lists just one, as a local server does."""
    async with opened_pool(connect_timeout) as pool:
        (found,) = (await survey(pool, config.targets[:1])).values()
    profile = config.targets[0].profile
    return [
        listed(name, profile.for_model(name))._replace(window=profile.stated_window or window)
        for name, window in found.windows.items()
        if len(found.windows) == 1
    ]


async def running_window(pool: Pool, target: Target) -> int | None:
    """The context that Ollama runs a model with, which may be far below what the model was trained for."""
    if not (target.profile.lists_loaded or urlsplit(target.url).port == _OLLAMA_PORT):
        return None
    headers, names = request_headers(target, target.dialect, {}), (target.model, f"{target.model}:latest")
    loaded, load = (join_url(target.url, path, "/api") for path in ("/ps", "/generate"))
    # It lists only the models that are loaded. A request with no prompt loads one, as the first turn would.
    for content in (None, msgspec.json.encode({"model": target.model})):
        try:
            if content:
                await fetch(pool, load, headers, content, _LOAD_SECONDS)
            _, _, body = await fetch(pool, loaded, headers, None, _LIST_SECONDS)
            models = msgspec.json.decode(body, type=_Loaded).models
        except (ApiError, NoConnection, TimeoutError, *JSON_ERRORS):
            return None
        if found := [model.context_length for model in models if model.name in names]:
            return found[0] or None
    return None


def with_listed_models(
    config: Config, surveys: dict[str, ModelListing], wanted: str | None, window: int | None
) -> Config:
    """The configuration with the model to start with first, and serving every name that has no other.

    `window` is for that model, and beats what is known of it.
    """
    first = first_model(config, surveys, wanted)
    if config.models:
        start, others = name_of(config, first), config.models
    else:  # the flags name a provider, so its models are whatever it lists
        (provider,) = config.targets
        start = first[0].model or ""
        others = {name: (provider.using(provider.key, model=name),) for name in surveys[provider.url].windows}
    models = {start: tuple(with_context_window(target, surveys, window) for target in first)}
    for name, targets in others.items():
        models.setdefault(name, tuple(with_context_window(target, surveys) for target in targets))
    routes = {pattern: models[name_of(config, targets)] for pattern, targets in config.routes.items()}
    routes.setdefault("*", models[start])
    return replace(config, models=models, routes=routes, for_any_name=(), is_complete=True)


def first_model(config: Config, surveys: dict[str, ModelListing], wanted: str | None) -> tuple[Target, ...]:
    """The targets of the model that was asked for, or of the one that goes without saying."""
    if config.models:
        targets = config.models[_configured(config, wanted)]
    else:
        (provider,) = config.targets
        targets = (provider.using(provider.key, model=wanted or _only_model(surveys[provider.url])),)
    obstacles = [surveys.get(target.url, ModelListing({})).obstacle for target in targets]
    if all(obstacles):
        raise CannotLaunch(obstacles[0])
    return targets


def name_of(config: Config, targets: tuple[Target, ...]) -> str:
    return next(name for name, own in config.models.items() if own == targets)


def _configured(config: Config, wanted: str | None) -> str:
    if wanted is None:
        return name_of(config, config.routes["*"]) if "*" in config.routes else next(iter(config.models))
    if wanted not in config.models:
        hint = suggestion(wanted, config.models) or f" Choose from {_some(config.models)}."
        raise CannotLaunch(f"The configuration has no model {wanted!r}.{hint}")
    return wanted


def _only_model(found: ModelListing) -> str:
    if found.obstacle:
        raise CannotLaunch(found.obstacle)
    if found.refusal:
        raise CannotLaunch(
            f"The provider refused to list its models (HTTP {found.refusal}). "
            "Check the key, or name a model with --model."
        )
    if len(found.windows) != 1:
        listing = f" The provider lists {_some(found.windows)}." if found.windows else ""
        raise CannotLaunch(f"Name a model with --model.{listing}")
    return next(iter(found.windows))


def _some(names: Iterable[str]) -> str:
    every = list(names)
    more = len(every) - _NAMES_SHOWN
    return ", ".join(every[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def with_context_window(
    target: Target, surveys: dict[str, ModelListing], window: int | None = None
) -> Target:
    """The proxy learns the window too, so that it lowers a token cap that would not fit."""
    in_list = surveys.get(target.url, ModelListing({})).windows.get(target.model or "")
    window = window or target.profile.stated_window or in_list
    if window in (None, target.profile.context_window):
        return target
    return target.using(target.key, target.profile.updated({"context_window": window}))
