"""Provider state that rides in a client's opaque field, so that a proxy need keep none.

A blob is base64 of b"sfsm1:" and a JSON array of `ProviderState`. It is base64 throughout because Gemini's
SDKs decode `thoughtSignature` to bytes. Clients keep blobs in their histories, so version 1 must stay
readable for good. `data` by dialect, where `call` counts the answer's calls from 0:

    chat       {"reasoning_details": [...]}  or  {"extra_content": {...}, "call": 0}
    responses  {"id": "rs_...", "encrypted_content": "..."}
    anthropic  {"signature": "..."}  or  {"redacted": "..."}
    gemini     {"signature": "...", "call": 0}, without `call` if it was on a text part
    search     {"calls": [...]}: no provider's, but a turn in which the gateway searched

An entry with empty `data` only carries `text`.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from typing import Any

import msgspec

_VERSION = b"sfsm1:"
_PREFIX = b2a_base64(_VERSION, newline=False).decode()


class ProviderState(msgspec.Struct, frozen=True, omit_defaults=True):
    """Data that a provider wants back in the next request, such as a signature."""

    dialect: str = ""  # of the upstream that wants it back
    data: dict[str, Any] = {}
    text: str = ""  # the reasoning it belongs to, for clients that do not echo reasoning
    issuer: str = ""  # the one provider that may have it back; if empty, any of the dialect

    def passes_bare(self, client: str) -> bool:
        """Whether that client can hold it as the upstream gave it, so that its history works without us."""
        return self.dialect == client and not self.issuer


def encode_blob(states: Sequence[ProviderState]) -> str:
    return b2a_base64(_VERSION + msgspec.json.encode(states), newline=False).decode()


def decode_blob(blob: str) -> list[ProviderState] | None:
    """None for a blob that is another vendor's, a later version's, or damaged."""
    if not blob.startswith(_PREFIX):
        return None
    try:
        # SDKs that hold the blob as bytes send it back in the URL-safe alphabet, some without padding.
        raw = a2b_base64(blob.replace("-", "+").replace("_", "/") + "==")
        return msgspec.json.decode(raw[len(_VERSION) :], type=list[ProviderState])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
