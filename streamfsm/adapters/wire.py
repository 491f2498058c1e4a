"""How each dialect travels over HTTP: its routes and its way of passing a key."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Wire(NamedTuple):
    base: str  # what a base URL ends in
    answer: str  # a pattern for the path after the base
    key_header: str
    key_prefix: str = ""
    token_count: str = ""  # a pattern for the token-count path, if there is one
    required_headers: Mapping[str, str] = {}
    kept_headers: tuple[str, ...] = ()  # passed on when client and upstream share the dialect


_OPENAI_HEADERS = ("openai-beta", "openai-organization", "openai-project")

WIRES = {
    "chat": Wire("/v1", "/chat/completions", "authorization", "Bearer ", kept_headers=_OPENAI_HEADERS),
    "responses": Wire("/v1", "/responses", "authorization", "Bearer ", kept_headers=_OPENAI_HEADERS),
    "anthropic": Wire(
        "/v1",
        "/messages",
        "x-api-key",
        token_count="/messages/count_tokens",
        required_headers={"anthropic-version": "2023-06-01"},
        kept_headers=("anthropic-version", "anthropic-beta"),
    ),
    "gemini": Wire(
        "/v1beta",
        "/models/(?P<model>.{1,256}):(?P<verb>generateContent|streamGenerateContent)",
        "x-goog-api-key",
        token_count="/models/(?P<model>.{1,256}):countTokens",
    ),
}
KEY_HEADERS = {wire.key_header: wire.key_prefix for wire in WIRES.values()}

_ROUTES = [
    (re.compile(pattern + r"\Z"), dialect, pattern == wire.token_count)
    for dialect, wire in WIRES.items()
    for pattern in (wire.answer, wire.token_count)
    if pattern
]


class Route(NamedTuple):
    dialect: str
    base: str  # the path before the dialect's own part
    counts_tokens: bool
    model: str | None  # these two are None where the body says
    stream: bool | None


def find_route(path: str) -> Route | None:
    for pattern, dialect, counts_tokens in _ROUTES:
        if match := pattern.search(path):
            named = match.groupdict()
            stream = named["verb"].startswith("stream") if "verb" in named else None
            return Route(dialect, path[: match.start()], counts_tokens, named.get("model"), stream)
    return None


def client_keys(dialect: str, headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    """Every key that a request carries, beginning with the one in its dialect's own header."""
    keys = []
    for name in sorted(KEY_HEADERS, key=lambda name: name != WIRES[dialect].key_header):
        value, prefix = headers.get(name, ""), KEY_HEADERS[name]
        if value.lower().startswith(prefix.lower()):
            keys.append(value[len(prefix) :].strip())
    return [key for key in (*keys, query.get("key")) if key]


def upstream_headers(upstream: str, client: str, key: str | None, sent: Mapping[str, str]) -> dict[str, str]:
    """The headers that the upstream's dialect needs, given those that the client `sent`."""
    wire = WIRES[upstream]
    headers = {"content-type": "application/json", **wire.required_headers}
    if client == upstream:
        headers |= {name: sent[name] for name in wire.kept_headers if name in sent}
    if key:
        headers[wire.key_header] = wire.key_prefix + key
    return headers
