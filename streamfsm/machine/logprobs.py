"""Logprobs in the one complete form that `Item.logprobs` holds."""

from typing import Any

import msgspec

_IMPOSSIBLE = -9999.0  # OpenAI's logprob for a token that is too unlikely to rank
_INTEGERS = frozenset([int])


def encode_logprobs(entries: Any) -> bytes:
    filled = [
        _fill(entry) | {"top_logprobs": _fill_all(entry.get("top_logprobs"))} for entry in _objects(entries)
    ]
    return msgspec.json.encode(filled)[1:-1]


def _objects(entries: Any) -> list[dict[str, Any]]:
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _fill_all(entries: Any) -> list[dict[str, Any]]:
    return [_fill(entry) for entry in _objects(entries)]


def _fill(entry: dict[str, Any]) -> dict[str, Any]:
    """Providers leave out, or send as null, what clients require."""
    token, logprob, data = str(entry.get("token") or ""), entry.get("logprob"), entry.get("bytes")
    if not (isinstance(data, list) and _INTEGERS.issuperset(map(type, data))):
        data = list(token.encode())
    return {
        "token": token,
        "logprob": logprob if type(logprob) in (int, float) else _IMPOSSIBLE,
        "bytes": data,
    }
