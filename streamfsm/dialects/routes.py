"""Which dialect an HTTP request is in, and where its key is."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from streamfsm.core.names import DialectName
from streamfsm.core.text import fits_header, quoted
from streamfsm.dialects import DIALECTS

WIRES = {name: dialect.wire for name, dialect in DIALECTS.items()}
KEY_HEADERS = {wire.key_header: wire.key_prefix for wire in WIRES.values()}

_ROUTES = [
    (re.compile(pattern + r"\Z"), DIALECTS[dialect].name, pattern == wire.token_count)
    for dialect, wire in WIRES.items()
    for pattern in (wire.answer, wire.token_count)
    if pattern
]


class Route(NamedTuple):
    """What a request's path asks for."""

    dialect: DialectName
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


def why_no_route(path: str) -> str:
    """The message for a path that is no route. Under a right base, the base URL is not to blame."""
    bases = sorted({wire.base for wire in WIRES.values()})
    if sum(f"/{step}" in bases for step in path.split("/")[:-1]) == 1:
        served = "answers, token counts, models and stored responses"
        return f"streamfsm does not serve {quoted(path)}. It serves {served}."
    return f"No such route. The base URL ends in {' or '.join(bases)}."


def likely_dialect(path: str, headers: Mapping[str, str]) -> DialectName:
    """For a route that several dialects share, such as the list of models."""
    for name, wire in WIRES.items():
        has_own_base = wire.base != WIRES["responses"].base and f"{wire.base}/" in path
        if has_own_base or any(header in headers for header in wire.required_headers):
            return DIALECTS[name].name
    return "responses"


def client_keys(dialect: str, headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    """Every key that a request carries, beginning with the one in its dialect's own header."""
    keys = []
    for name in dict.fromkeys((WIRES[dialect].key_header, *KEY_HEADERS)):
        if (value := headers.get(name)) and value.lower().startswith(KEY_HEADERS[name].lower()):
            keys.append(value[len(KEY_HEADERS[name]) :].strip())
    return [key for key in (*keys, query.get("key")) if key]


def upstream_headers(upstream: str, client: str, key: str | None, sent: Mapping[str, str]) -> dict[str, str]:
    """The headers that the upstream's dialect needs, given those that the client `sent`."""
    wire = WIRES[upstream]
    headers = {"content-type": "application/json", **wire.required_headers}
    if client == upstream:
        headers |= {
            name: sent[name] for name in wire.kept_headers if name in sent and fits_header(sent[name])
        }
    if key:
        headers[wire.key_header] = wire.key_prefix + key
    return headers
