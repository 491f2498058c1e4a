"""The steps that ask a model: choose the targets, and then make the attempts."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from streamfsm.core.failure import ApiError
from streamfsm.core.text import quoted
from streamfsm.gateway.attempts import make_attempts, post_of
from streamfsm.gateway.commands import Post, Run
from streamfsm.gateway.config import Config
from streamfsm.gateway.options import Options
from streamfsm.gateway.peek import SILENT_TURNS, Peek, peek_at_part
from streamfsm.gateway.relay import Fetch
from streamfsm.gateway.request import ClientRequest
from streamfsm.gateway.routing import RouteDecision
from streamfsm.recovery import Outgoing, Recovery, Tried
from streamfsm.recovery.attempts import DEFAULT_ATTEMPTS
from streamfsm.recovery.target import Target, secrets_of
from streamfsm.request.model import OwnSearch
from streamfsm.translator import Translator

T = TypeVar("T")
StepsGiving = Generator[Fetch | Run, Any, T]


def peek_at(request: ClientRequest, options: Options) -> Run:
    body = request.body
    part = options.prefixes.without_cached_turns(body, request.dialect, request.owner, SILENT_TURNS)
    return Run(partial(peek_at_part, part, body, options.limits), len(body), is_picklable=True)


def choose_targets(request: ClientRequest, options: Options, seen: Peek | None) -> StepsGiving[RouteDecision]:
    """`seen` is the body's `Peek`, if it has been taken. It is taken here only if the choice needs it."""
    model = request.route.model if request.route else None
    request.reply.receipt.asked_model = model
    granted = request.grant.upstreams if request.grant else None
    if granted is None:
        if seen is None and options.router.needs_peek:
            seen = yield peek_at(request, options)
        request.reply.receipt.asked_model = model or (seen.model if seen else None)
        return (yield from _with_keys(options.router.route(seen, model, request.passed_key), request))
    if callable(granted):
        model = model or (seen or (yield peek_at(request, options))).model
        granted = granted(model)
    if not granted:
        raise ApiError("model", f"There is no model {quoted(model or '')}.", 404)
    request.reply.redact.secrets += secrets_of(granted)
    return (yield from _with_keys(RouteDecision(granted), request))


def _with_keys(decision: RouteDecision, request: ClientRequest) -> StepsGiving[RouteDecision]:
    """Leave out a target whose key cannot be had, unless it is the last."""
    if not any(target.key_command for target in decision.targets):
        return decision
    targets = []
    for target in decision.targets:
        try:
            targets.append((yield from with_key(target, request)))
        except ApiError:
            if not targets and target is decision.targets[-1]:
                raise
    return decision._replace(targets=targets)


def with_key(target: Target, request: ClientRequest) -> StepsGiving[Target]:
    """The target with the key that its command prints, if it has one."""
    if not (command := target.key_command):
        return target
    from streamfsm.recovery.key_command import fetch_key, kept_key

    key = kept_key(command) or (yield Run(partial(fetch_key, command), waits=True))
    request.reply.redact.secrets.append(key)
    return target.using(key)


def _has_one_provider(request: ClientRequest, config: Config) -> bool:
    """If not, one provider's ids could come back in a history for another."""
    is_granted = request.grant is not None and request.grant.upstreams is not None
    return not is_granted and len(config.targets) == 1


def translator_options(request: ClientRequest, options: Options) -> dict[str, Any]:
    """For one answer, since a filter serves only one."""
    makers = options.filters, request.grant and request.grant.filters
    filters = [each for make in makers if make for each in make()]
    return {"redact": request.reply.redact, **options.translation, "filters": filters}


def ask_model(
    request: ClientRequest,
    options: Options,
    seen: Peek | None = None,
    *,
    open_translator: Callable[..., Translator] | None = None,
    is_for_client: bool = True,
) -> StepsGiving[Recovery]:
    """Send the request's body to a model, in as many attempts as it takes."""
    targets, learn = yield from choose_targets(request, options, seen)
    config, reply, route, size = options.router.config, request.reply, request.route, len(request.body)
    if seen and not (seen.uses_store or open_translator) and _has_one_provider(request, config):
        targets = [targets[0].using(targets[0].key)]
        targets[0].keeps_state = True  # Nobody stores this answer, so the provider's own ids can pass.
    attempts, report = options.attempts or config.attempts, request.on_attempt

    def on_attempt(tried: Tried) -> None:
        if tried.status == 401 and tried.target.key_command:
            from streamfsm.recovery.key_command import forget_key

            forget_key(tried.target.key_command)
        if learn:
            learn(tried)
        if report:
            report(tried, reply)

    def to_post(outgoing: Outgoing) -> Post:
        body, request.body = request.body, b""
        # A next turn cannot do without the body, so then it stays reserved.
        is_kept = recovery.may_search or (
            recovery.may_ask_again and options.budget.keep(request, size, recovery.stop_retrying)
        )
        if not is_kept:
            recovery.stop_retrying()
            options.budget.release(request)
        return post_of(outgoing, request.trace_headers(), body)

    in_url: dict[str, Any] = {"model": route.model, "stream": route.stream} if route else {}
    recovery = Recovery(
        request.body,
        targets,
        request.dialect,
        attempts=attempts or (1 if options.translation.get("calls") == "streamed" else DEFAULT_ATTEMPTS),
        retry_refusals=attempts is not None,
        deadline=config.deadline,
        headers=request.headers,
        convert=partial(options.prefixes.convert, owner=request.owner, **in_url, **options.conversion),
        on_attempt=on_attempt,
        **translator_options(request, options),
    )
    if open_translator:
        recovery.open_translator = open_translator
    searches = None
    if config.search and is_for_client:
        from streamfsm.gateway.searching import Searcher

        recovery.own_search = OwnSearch(request.headers.get("user-agent", ""))
        searches = Searcher(config.search, recovery, reply).steps
    try:
        yield from make_attempts(
            recovery, reply, size=size, to_post=to_post, is_for_client=is_for_client, between=searches
        )
    finally:
        request.body = b""  # These two are in cycles, which may wait long for the collector.
        recovery.stop_retrying()
        options.budget.release(request)
    return recovery
