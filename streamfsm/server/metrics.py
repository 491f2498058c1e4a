"""The totals for Prometheus. Workers share theirs through the library's multiprocess directory."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from streamfsm.recovery import Tried
from streamfsm.server.report import Receipt

SHARED_DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_FIRST_TOKEN_SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)


class Metrics:
    """Each app has a registry of its own, so an embedder's is left alone."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"streamfsm_{name}_total", description, labels, registry=registry)

        # Finding a series by its labels costs more than adding to it.
        self._requests = cache(counter("requests", "Requests that have ended.", "client", "outcome").labels)
        self._attempts = cache(counter("attempts", "Requests to upstreams.", "provider", "outcome").labels)
        self._tokens = cache(counter("tokens", "Tokens that upstreams reported.", "kind").labels)
        self._cost = cache(counter("cost", "The reported or priced cost of answers.", "provider").labels)
        self.in_flight = Gauge(
            "streamfsm_requests_in_flight",
            "Requests being served.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        self._first_token = Histogram(
            "streamfsm_first_token_seconds",
            "Time from a streaming request to its first output.",
            buckets=_FIRST_TOKEN_SECONDS,
            registry=registry,
        )

    def count_attempt(self, tried: Tried) -> None:
        self._attempts(tried.target.name, tried.outcome.status).inc()

    def count_request(self, receipt: Receipt) -> None:
        self._requests(receipt.client, receipt.outcome).inc()
        if usage := receipt.usage:
            for kind, count in (
                ("input", usage.input_tokens),
                ("output", usage.output_tokens),
                ("cached", usage.cached_tokens),
                ("reasoning", usage.reasoning_tokens),
            ):
                series = self._tokens(kind)
                if count > 0:
                    series.inc(count)
        if receipt.cost and receipt.cost > 0:
            self._cost(receipt.provider or "").inc(receipt.cost)
        if receipt.first_token is not None:
            self._first_token.observe(receipt.first_token)

    def render(self) -> bytes:
        if SHARED_DIRECTORY not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
