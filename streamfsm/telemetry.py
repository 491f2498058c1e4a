"""OpenTelemetry spans for attempts, by the GenAI conventions. They hold no prompt, answer or key.

Only a program that has imported OpenTelemetry's API can have set a tracer up, so only then is this imported.
"""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamfsm.version import __version__

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

_PROVIDERS = {"chat": "openai", "responses": "openai", "anthropic": "anthropic", "gemini": "gcp.gemini"}
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
_tracer = trace.get_tracer("streamfsm", __version__)
_propagator = TraceContextTextMapPropagator()


class AttemptSpans:
    """One client span for each of a recovery's attempts, under the span that is current when this is made."""

    def __init__(self, recovery: "Recovery") -> None:
        self._recovery = recovery
        self._parent = context.get_current()
        self._span: trace.Span | None = None

    @classmethod
    def if_traced(cls, recovery: "Recovery") -> "AttemptSpans | None":
        """Some SDKs import the API in programs that trace nothing."""
        is_unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        return None if is_unset else cls(recovery)

    def begin(self, outgoing: "Outgoing", headers: dict[str, str]) -> None:
        """The client's `traceparent` in `headers` is the parent if there is no other, and is replaced."""
        parent, exchange, address = self._parent, outgoing.exchange, urlsplit(outgoing.url)
        if not trace.get_current_span(parent).get_span_context().is_valid:
            parent = _propagator.extract(headers, parent)
        operation = "generate_content" if exchange.upstream == "gemini" else "chat"
        model = self._redacted(exchange.model)
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": outgoing.target.name or _PROVIDERS.get(exchange.upstream, "unknown"),
            "gen_ai.request.model": model,
            "server.address": address.hostname or "",
            "server.port": address.port or (443 if address.scheme == "https" else 80),
            "streamfsm.client": exchange.client,
            "streamfsm.attempt": outgoing.number,
        }
        if exchange.context.max_tokens:
            attributes["gen_ai.request.max_tokens"] = exchange.context.max_tokens
        self._span = span = _tracer.start_span(
            f"{operation} {model}", parent, trace.SpanKind.CLIENT, attributes
        )
        _propagator.inject(headers, trace.set_span_in_context(span, parent))

    def end(self) -> None:
        """End the span of the attempt that has just been recorded, if one is open."""
        span, self._span, recovery = self._span, None, self._recovery
        if span is None:
            return
        if recovery.tried and span.is_recording():
            tried, translator = recovery.tried[-1], recovery.translator
            reason = self._redacted(tried.outcome.reason or "")
            span.set_attribute("streamfsm.outcome", tried.outcome.status)
            if reason and reason not in _FINISH_REASONS:
                span.set_attribute("error.type", reason)
                span.set_status(trace.StatusCode.ERROR)
            if translator is not None and tried.status is not None and tried.status < 300:
                output, usage = translator.pipeline.output, translator.pipeline.attempt.own_usage
                clean = "tool_calls" if output.had_calls else "stop"
                finish = _FINISH_REASONS.get(reason, "error") if reason else clean
                span.set_attribute("gen_ai.response.finish_reasons", [finish])
                span.set_attribute("gen_ai.response.model", self._redacted(output.model_name()))
                if usage:
                    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
                    span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
        span.end()

    def _redacted(self, text: str) -> str:
        return self._recovery.redact(text.encode(errors="replace")).decode(errors="replace")[:256]
