"""The steps of a request that uses state: resolve it, summarise its history, answer and save."""

from functools import partial

from streamfsm.core.failure import CLIENT_LEFT, ApiError
from streamfsm.gateway.asking import StepsGiving, ask_model, translator_options
from streamfsm.gateway.attempts import answer_of
from streamfsm.gateway.budget import overloaded
from streamfsm.gateway.commands import Run
from streamfsm.gateway.options import Options
from streamfsm.gateway.peek import Peek
from streamfsm.gateway.relay import Steps
from streamfsm.gateway.request import ClientRequest
from streamfsm.state import Resolved, Resolver
from streamfsm.state.routes import Purpose
from streamfsm.translator import Translator

_CONVERTED_FIELDS = ("", "input", "model", "stream")


def look_up(request: ClientRequest, options: Options) -> Steps:
    """Answer a route that needs only the store."""
    serve = partial(
        _resolver(request, options).serve, request.method, request.path, request.query, request.body
    )
    request.reply.send_json((yield Run(serve, waits=True)))


def resolve(request: ClientRequest, options: Options, purpose: Purpose) -> StepsGiving[Resolved | None]:
    """None for a body that is so wrong that conversion should describe it, as it would with no state."""
    resolver = _resolver(request, options)
    try:
        asked = yield resolver.reading(request.body, purpose)
    except ApiError as error:
        may_convert = purpose != "compact" and request.chains is None
        if may_convert and error.is_about_request and error.path in _CONVERTED_FIELDS:
            return None
        raise
    budget = options.budget
    resolved: Resolved = yield resolver.resolving(asked, budget.for_job)
    request.body = b""
    budget.release(request)
    if not budget.reserve(request, resolved.size):
        raise overloaded()
    return resolved


def respond(request: ClientRequest, options: Options, resolved: Resolved, seen: Peek | None) -> Steps:
    """Answer a resolved request. The ending leaves only when the response has been saved."""
    options.budget.move(request, resolved)  # Asking a model frees the request's share, but this lives on.
    try:
        yield from _respond(request, options, resolved, seen)
    finally:
        resolved.close()
        options.budget.release(resolved)


def _respond(request: ClientRequest, options: Options, resolved: Resolved, seen: Peek | None) -> Steps:
    reply = request.reply
    try:
        yield from _summarise(request, options, resolved)
        translator = yield from _ask_or_complete(request, options, resolved, seen)
    except ApiError as error:
        if reply.stream is None or error.code == CLIENT_LEFT.code:
            raise
        reply.cut_stream(error.failure)  # The client can name this response, so it is saved though it failed.
        translator = reply.stream
    if resolved.is_compact_route:
        return reply.send_json(resolved.compacted(translator))
    if reply.stream is None and translator.failure:  # The client gets an error, and no response to refer to.
        translator.pipeline.saved(is_stored=False)
    elif saving := resolved.saving(translator):
        yield saving
        reply.error = resolved.store_error
        reply.write(resolved.ending(translator))
    reply.send_answer(translator)


def _summarise(request: ClientRequest, options: Options, resolved: Resolved) -> Steps:
    while body := resolved.summary_request():
        if resolved.stream:  # Until a keep-alive is due there is no head, so that an error keeps its status.
            request.reply.make_stream = lambda: resolved.own_translator(
                **translator_options(request, options)
            )
        request.body = body
        recovery = yield from ask_model(request, options, is_for_client=False)
        resolved.take_summary_from(recovery.translator, recovery.failure)
    request.reply.make_stream = None


def _ask_or_complete(
    request: ClientRequest, options: Options, resolved: Resolved, seen: Peek | None
) -> StepsGiving[Translator]:
    reply = request.reply
    if resolved.asks_model:
        request.body = yield Run(resolved.take_body, resolved.size)
        options.budget.move(resolved, request, leaving=resolved.held_bytes)
        seen = None if resolved.has_history else seen  # Routing goes by how the conversation began.
        return answer_of(
            (yield from ask_model(request, options, seen, open_translator=resolved.open_translator))
        )
    translator = resolved.own_translator(**translator_options(request, options))
    if resolved.stream:
        reply.open_stream(translator)
    reply.write(resolved.complete(translator))
    return translator


def _resolver(request: ClientRequest, options: Options) -> Resolver:
    return Resolver(
        options.store,
        request.owner,
        limits=options.limits,
        window=options.router.config.window,
        chains=request.chains,
        inherits=request.former_owner,
    )
