"""The steps that answer what clients ask besides model output: how many tokens, and which models."""

from functools import partial
from typing import Any

import msgspec

from streamfsm.core.failure import UNREADABLE, ApiError, Failure
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.text import excerpt, quoted
from streamfsm.core.upstream_errors import read_error
from streamfsm.core.urls import join_url
from streamfsm.dialects import find_dialect
from streamfsm.gateway import catalog, counting
from streamfsm.gateway.agents import ModelInfo
from streamfsm.gateway.asking import StepsGiving, choose_targets, with_key
from streamfsm.gateway.commands import Post, Run
from streamfsm.gateway.options import Options
from streamfsm.gateway.relay import Fetch, Steps
from streamfsm.gateway.request import ClientRequest
from streamfsm.gateway.whole_response import WholeResponse
from streamfsm.recovery.target import Target, request_headers

_WINDOW_SECONDS = 3


def count_tokens(request: ClientRequest, options: Options) -> Steps:
    """The upstream's own count where it speaks the client's dialect and has one, or else an estimate."""
    dialect, size = request.dialect, len(request.body)
    if request.route and find_dialect(dialect).count_request:
        target = (yield from choose_targets(request, options, None)).targets[0]
        if target.dialect == dialect and not target.profile.model_in_url:
            model = target.model or request.route.model
            forward = partial(counting.forwarded, request.body, dialect, model, options.limits)
            path, content = yield Run(forward, size, is_picklable=True)
            return request.reply.send_json((yield from _fetch_json(request, options, target, path, content)))
    estimate = partial(counting.estimated, request.body, dialect, options.limits)
    request.reply.send_json((yield Run(estimate, size, is_picklable=True)), {"x-streamfsm-estimate": "true"})


def describe_models(request: ClientRequest, options: Options, name: str | None) -> Steps:
    """The list of models, or the entry of one."""
    models = yield from _models(request, options)
    if name is None:
        return request.reply.send_json(catalog.model_list(models, request.dialect, request.query))
    for model in models:
        if model.name == name:
            return request.reply.send_json(find_dialect(request.dialect).model_entry(name, model.window))
    raise ApiError("", f"There is no model {quoted(name)}.", 404, code="model_not_found")


def _models(request: ClientRequest, options: Options) -> StepsGiving[list[ModelInfo]]:
    config, granted = options.router.config, request.grant.upstreams if request.grant else None
    if granted is not None:
        targets = () if callable(granted) else granted
        return list({t.model: catalog.listed(t.model, t.profile) for t in targets if t.model}.values())
    known = catalog.configured_models(config)
    if config.is_complete or not config.targets or (known and config.targets[0].profile.stated_window):
        return known
    target = config.targets[0]
    if config.passes_key and request.passed_key:
        target = target.using(request.passed_key)
    pages = catalog.ModelPages(target)
    try:
        target = yield from with_key(target, request)
        while path := pages.next_path():
            seconds = _WINDOW_SECONDS if known else None
            pages.take((yield from _fetch_json(request, options, target, path, None, seconds)))
    except ApiError:
        if not known:  # A configured model is listed whether or not its window can be had.
            raise
    return [model for model in pages.models if not known or model.name == target.model] or known


def _fetch_json(
    request: ClientRequest,
    options: Options,
    target: Target,
    path: str,
    content: bytes | None,
    seconds: float | None = None,
) -> StepsGiving[Any]:
    headers = request.trace_headers() | request_headers(target, request.dialect, request.headers)
    request.reply.receipt.attempts = 1
    response = WholeResponse(options.limits.max_event_bytes)
    yield Fetch(Post(join_url(target.url, path), path, headers, content), response, time_limit=seconds)
    body = request.reply.redact(bytes(response.body))
    if response.status >= 300 or body.lstrip().startswith(
        b"<"
    ):  # An error's status stands if its body broke.
        raise ApiError.of(read_error(body, response.status, response.headers))
    if response.failure:
        raise ApiError.of(response.failure)
    try:
        if not nests_deeper(body, options.limits.max_depth):
            return msgspec.json.decode(body)
    except JSON_ERRORS:
        pass
    raise ApiError.of(Failure(UNREADABLE, f"The upstream's answer is not JSON: {excerpt(body)}"))
