"""The totals for Prometheus. Workers share theirs through the library's multiprocess directory."""

import os
from collections import defaultdict
from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from streamfsm.gateway.receipt import Receipt
from streamfsm.recovery import Tried

SHARED_DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MOST_UNSENT = 256
_FIRST_TOKEN_SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)


class Metrics:
    """The proxy's Prometheus series. Each app has a registry of its own, so an embedder's is left alone."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"streamfsm_{name}_total", description, labels, registry=registry)

        self._requests = counter("requests", "Requests that have ended.", "client", "outcome")
        self._attempts = counter("attempts", "Requests to upstreams.", "provider", "outcome")
        self._tokens = counter("tokens", "Tokens that upstreams reported.", "kind")
        self._cost = counter("cost", "The reported or priced cost of answers.", "provider")
        self._user_requests = counter("user_requests", "Named users' requests.", "user", "model", "outcome")
        self._user_tokens = counter("user_tokens", "Named users' tokens.", "user", "model", "kind")
        self._user_cost = counter("user_cost", "The cost of named users' answers.", "user", "model")
        self._reloaded = Gauge(
            "streamfsm_config_last_reload_successful",
            "0 while the configuration's file is refused.",
            registry=registry,
            multiprocess_mode="livemin",
        )
        self._reloaded.set(1)
        self._in_flight = Gauge(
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
        self.open_requests = 0
        # Adding to a series takes locks, so amounts wait here for a scrape, unless another worker may get it.
        self._unsent: defaultdict[tuple[Any, ...], float] = defaultdict(float)
        self._unsent_times: list[float] = []
        self._is_shared = SHARED_DIRECTORY in os.environ

    def count_open(self, change: int) -> None:
        self.open_requests += change
        if self._is_shared:
            self._send()

    def count_attempt(self, tried: Tried) -> None:
        self._unsent[self._attempts, tried.target.name, tried.outcome.status] += 1

    def count_request(self, receipt: Receipt) -> None:
        unsent = self._unsent
        unsent[self._requests, receipt.client, receipt.outcome] += 1
        if usage := receipt.usage:
            tokens = self._tokens
            unsent[tokens, "input"] += usage.input_tokens
            unsent[tokens, "output"] += usage.output_tokens
            unsent[tokens, "cached"] += usage.cached_tokens
            unsent[tokens, "reasoning"] += usage.reasoning_tokens
        if receipt.cost:
            unsent[self._cost, receipt.provider or ""] += receipt.cost
        if receipt.first_token is not None:
            self._unsent_times.append(receipt.first_token)
        if self._is_shared or len(self._unsent_times) > _MOST_UNSENT:
            self._send()

    def count_for_user(self, receipt: Receipt, model: str | None) -> None:
        unsent, labels = self._unsent, (receipt.tenant, model or "")
        unsent[self._user_requests, *labels, receipt.outcome] += 1
        if usage := receipt.usage:
            unsent[self._user_tokens, *labels, "input"] += usage.input_tokens
            unsent[self._user_tokens, *labels, "output"] += usage.output_tokens
        if receipt.cost:
            unsent[self._user_cost, *labels] += receipt.cost
        if self._is_shared:
            self._send()

    def note_reload(self, was_taken: bool) -> None:
        self._reloaded.set(was_taken)

    def render(self) -> bytes:
        self._send()
        if not self._is_shared:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def _send(self) -> None:
        self._in_flight.set(self.open_requests)
        while self._unsent_times:
            self._first_token.observe(self._unsent_times.pop())
        while self._unsent:
            key, amount = self._unsent.popitem()
            _series(*key).inc(max(0, amount))


@lru_cache(256)
def _series(counter: Counter, *labels: str) -> Counter:
    return counter.labels(*labels)
