"""The steps that take a `Recovery` through its attempts."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamfsm.core.failure import ApiError
from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, estimate_text
from streamfsm.gateway.commands import Post, Run
from streamfsm.gateway.relay import Fetch, Steps
from streamfsm.gateway.reply import Reply, failure_in
from streamfsm.machine.call import Call, CallState
from streamfsm.machine.outcome import Usage, summed
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

_MEDIA = (b";base64,", b'"data":"')  # What comes before an image or a document in a request.
_SMALLEST_WITH_MEDIA = MEDIUM_TOKENS * WEIGHT_OF_TOKEN


def post_of(outgoing: "Outgoing", headers: Mapping[str, str] = {}, converted_from: bytes = b"") -> Post:
    """The command for an attempt, with further `headers`."""
    return Post(
        outgoing.url,
        outgoing.path,
        {**headers, **outgoing.headers},
        outgoing.content,
        outgoing.delay,
        outgoing.exchange.is_repeatable,
        outgoing,
        converted_from,
    )


def make_attempts(
    recovery: "Recovery",
    reply: Reply,
    *,
    size: int = 0,
    to_post: Callable[["Outgoing"], Post] = post_of,
    is_for_client: bool = True,
    always_streams: bool = False,
    between: Callable[[], Steps] | None = None,
) -> Steps:
    """Ask until the recovery is over, and add what it used to the receipt. `size` is that of its body.

    The steps of `between` follow each attempt.
    """
    prompt_tokens = 0
    calls: list[Call] = []  # Of every attempt.

    def fetch(outgoing: "Outgoing") -> Fetch:
        nonlocal prompt_tokens
        prompt_tokens = outgoing.exchange.context.prompt_tokens or _estimate_prompt(outgoing)
        is_sent = is_for_client and (outgoing.stream or always_streams)
        post = to_post(outgoing)
        if spans:
            spans.begin(outgoing, post.headers)
        return Fetch(post, recovery, outgoing.stream, is_sent)

    reply.recovery, spans = recovery, None
    if "opentelemetry.trace" in sys.modules:
        from streamfsm.telemetry import AttemptSpans

        spans = AttemptSpans.if_traced(recovery)
    try:
        while conversion := recovery.conversion():
            requests = [recovery.next_request((yield Run(conversion, size, is_picklable=True)))]
            del conversion  # Neither body may live in this frame for as long as the stream does.
            if requests[0] is not None:
                reply.receipt.attempts += 1
                yield fetch(requests.pop())  # type: ignore[arg-type]
                if spans:
                    spans.end()
                if recovery.translator:
                    calls += recovery.translator.pipeline.attempt.calls
            if between:
                yield from between()
        last = recovery.finish()
        exchange, translator = recovery.exchange, recovery.translator
        if is_for_client and exchange and translator and (exchange.stream or always_streams):
            reply.open_stream(translator)
            reply.write(last)
    except Exception as error:
        failure = failure_in(error)
        if is_for_client and always_streams and recovery.translator:
            reply.write(recovery.abort(failure.message, failure.code, failure.status))
        elif is_for_client:
            reply.cut_stream(failure)
        recovery.abort(failure.message, failure.code, failure.status)
        raise
    finally:
        if spans:
            spans.end()
        _account(recovery, reply, prompt_tokens)
        if is_for_client and recovery.translator:
            _account_calls(reply, calls, recovery.translator.pipeline.attempt.calls)


def answer_of(recovery: "Recovery") -> Translator:
    """The translator of a recovery that is over. If no upstream accepted the request, this raises why."""
    if recovery.translator is None:
        assert recovery.failure is not None, "an attempt was made"
        raise ApiError.of(recovery.failure)
    return recovery.translator


def _account(recovery: "Recovery", reply: Reply, prompt_tokens: int) -> None:
    receipt = reply.receipt
    if recovery.exchange:
        receipt.model = recovery.exchange.model
        receipt.asked_model = receipt.asked_model or recovery.exchange.asked_model
    if recovery.tried:
        receipt.provider = recovery.tried[-1].target.name or None
    if outcome := recovery.outcome:
        before, usage = receipt.usage, outcome.usage
        receipt.usage = summed(before, usage) if before and usage else before or usage
        receipt.usage_is_partial |= outcome.usage_is_partial
        if outcome.status != "completed" and recovery.translator:
            receipt.estimated_usage = _estimate(recovery.translator, receipt.usage, prompt_tokens)
    if recovery.cost is not None:
        receipt.cost = (receipt.cost or 0) + recovery.cost
    receipt.notes = [*receipt.notes, *recovery.notes]


def _account_calls(reply: Reply, calls: list[Call], last: list[Call]) -> None:
    """A call that was released before the `last` attempt was the gateway's own search, and is left out."""
    if calls or last:
        earlier = [call for call in calls if call.state is not CallState.RELEASED]
        named = [call for call in dict.fromkeys(earlier + last) if call.name]
        fates = [(call.name, call.state is CallState.RELEASED) for call in named]
        reply.receipt.calls = (*reply.receipt.calls, *fates)


def _estimate(translator: Translator, reported: Usage | None, prompt_tokens: int) -> Usage | None:
    """What an unfinished answer used, withheld calls included. None if its provider has said so itself."""
    output, attempt = translator.pipeline.output, translator.pipeline.attempt
    items = {*output.model_items(), *(call.item for call in attempt.calls)}
    written = estimate_text("".join(item.content.decode(errors="replace") for item in items))
    if reported is None:
        return Usage(prompt_tokens, written)
    # Anthropic reports one output token at the start, and the true count only at the end.
    return replace(reported, output_tokens=written) if reported.output_tokens <= 1 < written else None


def _estimate_prompt(outgoing: "Outgoing") -> int:
    """By the body's size alone, since every request pays for this before its body is let go."""
    content = outgoing.content
    size, media = len(content), 0
    for mark in _MEDIA if size > _SMALLEST_WITH_MEDIA and outgoing.exchange.may_hold_media else ():
        end = 0
        while (start := content.find(mark, end)) >= 0 and (end := content.find(b'"', start + len(mark))) > 0:
            if end - start > _SMALLEST_WITH_MEDIA:
                size, media = size - (end - start), media + 1
    return max(size, 0) // WEIGHT_OF_TOKEN + media * MEDIUM_TOKENS
