"""The one place that takes keys out of text, in whatever spelling an upstream echoes them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and hiding it would garble ordinary text
_LONGEST_ESCAPE = 10  # bytes that one character of a key may take
_CREDENTIAL = re.compile("auth|key|token|secret|cookie|pass|cred|sig", re.IGNORECASE)
# Stricter, since a body has fields such as prompt_cache_key and eos_token.
_CREDENTIAL_FIELD = re.compile(
    r"api.?key|auth(?!or\b)|secret|passw|credential|(access|api|bearer|session).?token|^(key|token)$",
    re.IGNORECASE,
)


def credentials(url: str, headers: Mapping[str, str], body_fields: Mapping[str, Any]) -> list[str]:
    """The values in an upstream's query, extra headers and extra fields that are named like credentials."""
    query = [pair.partition("=")[::2] for pair in urlsplit(url).query.split("&")]
    return [
        *(value.rpartition(" ")[2] for name, value in headers.items() if _CREDENTIAL.search(name)),
        *(unquote(value) for name, value in query if _CREDENTIAL.search(name)),
        *_in_fields(body_fields, False),
    ]


def _in_fields(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _in_fields(inner, bool(_CREDENTIAL_FIELD.search(name)) or name.endswith("_keys"))
    elif isinstance(value, list):
        for inner in value:
            yield from _in_fields(inner, is_secret)
    elif is_secret and isinstance(value, str):
        yield value.rpartition(" ")[2]


def worth_hiding(secrets: Iterable[str]) -> list[str]:
    """Longest first, since one may hold another."""
    return sorted({secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}, key=len, reverse=True)


class Redactor:
    """A function that hides keys in bytes or text.

    It costs nothing until it is used, which for most requests is never.
    """

    __slots__ = ("secrets",)

    def __init__(self, secrets: list[str]) -> None:
        self.secrets = secrets

    def __call__(self, data: bytes) -> bytes:
        for secret in worth_hiding(self.secrets):
            if _longest_word(secret) in data:
                data = _spellings(secret).sub(b"[redacted]", data)
        return data

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")

    @property
    def reach(self) -> int:
        """The most bytes that one secret can take."""
        sizes = (
            sum(1 if c.isalnum() and c.isascii() else 4 * _LONGEST_ESCAPE for c in s) for s in self.secrets
        )
        return max(sizes, default=0)


def _longest_word(secret: str) -> bytes:
    """No encoder escapes letters and digits, so these are in every spelling."""
    return max(re.split(rb"[^A-Za-z0-9]", secret.encode(errors="replace")), key=len)


@lru_cache(64)
def _spellings(secret: str) -> re.Pattern[bytes]:
    return re.compile(b"".join(map(_character, secret)))


def _character(character: str) -> bytes:
    """As it is, or escaped for JSON (also twice over), a URL or HTML."""
    raw, code = character.encode(errors="replace"), ord(character)
    if raw.isalnum():
        return raw
    percent = b"".join(b"%%(?:25)?%02x" % byte for byte in raw)
    escapes = rb"\\{1,3}u%04x|%b|&#x0{0,2}%x;|&#0{0,2}%d;" % (code, percent, code, code)
    named = {"&": b"|&amp;", "<": b"|&lt;", ">": b"|&gt;", '"': b"|&quot;", "+": b"| "}.get(character, b"")
    return rb"(?:(?i:%b%b)|\\{0,3}%b)" % (escapes, named, re.escape(raw))
