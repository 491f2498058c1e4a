"""What a proxy is told at its start."""

import re
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from streamfsm.adapters.pump import IDLE_TIMEOUT, KEEPALIVE
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.dialects.routes import WIRES

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and hiding it would garble ordinary text


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


class Settings(Struct, frozen=True, kw_only=True):
    """The options of `streamfsm serve`. Times are in seconds."""

    upstream: str  # the base URL, ending in /v1 or /v1beta
    upstream_dialect: str = "chat"
    profile: str = "default"
    model: str | None = None
    strict: bool = False
    reset_tool_choice: bool = False
    cache_prompt: bool = False
    key: str | None = None  # None passes on the client's key
    token: str | None = None  # what clients must present as their key
    allowed_hosts: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    body_fields: dict[str, Any] = {}  # None removes a field
    truncation: Literal["incomplete", "failed"] = "incomplete"
    starts_in_think: bool = False
    connect_timeout: float = 10
    idle_timeout: float = IDLE_TIMEOUT
    answer_timeout: float = 600
    keepalive: float = KEEPALIVE
    shutdown_grace: float = 5
    limits: Limits = DEFAULT_LIMITS
    record: str | None = None

    def __post_init__(self) -> None:
        url = urlsplit(self.upstream)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("the upstream must be an http or https URL, such as https://api.deepseek.com/v1")
        if url.username is not None:
            raise ValueError("the upstream's URL must hold no credentials: pass them as a key or a header")
        if self.upstream_dialect not in WIRES:
            raise ValueError(f"unknown dialect {self.upstream_dialect!r}: choose from {', '.join(WIRES)}")
        for name, secret in (("key", self.key), ("token", self.token)):
            if secret is not None and not (secret and fits_header(secret)):
                raise ValueError(f"the {name} must be printable ASCII, and not empty")
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and fits_header(value)):
                raise ValueError(f"the header {name!r} has a character that HTTP does not allow")
        for name in ("connect_timeout", "idle_timeout", "answer_timeout", "keepalive"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive")
        if not self.shutdown_grace >= 0:
            raise ValueError("shutdown_grace must not be negative")

    def __repr__(self) -> str:
        return f"<Settings for {urlsplit(self.upstream).hostname}>"  # the fields hold keys

    @property
    def holds_key(self) -> bool:
        return bool(self.key or self._other_credentials())

    def secrets(self, client_keys: list[str]) -> list[bytes]:
        """What must appear in no log, error or recording. Longest first, since one may hold another."""
        known = {self.key or "", self.token or "", *client_keys, *self._other_credentials()}
        long_enough = (secret.encode() for secret in known if len(secret) >= _SHORTEST_SECRET)
        return sorted(long_enough, key=len, reverse=True)

    def _other_credentials(self) -> list[str]:
        """Values of extra headers and query parameters that are named like credentials."""
        query = (pair.partition("=")[::2] for pair in urlsplit(self.upstream).query.split("&"))
        return [
            value.rpartition(" ")[2]
            for name, value in (*self.headers.items(), *query)
            if re.search("auth|key|token|secret|cookie|pass|cred|sig", name, re.IGNORECASE)
        ]


def redact(data: bytes, secrets: list[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"[redacted]")
    return data
