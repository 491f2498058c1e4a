"""What a proxy is told at its start."""

from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import fits_header
from streamfsm.dialects import find_dialect
from streamfsm.gateway.config import MOST_ATTEMPTS, Config, one_provider
from streamfsm.gateway.gateway import BODY_BUDGET
from streamfsm.gateway.relay import ANSWER_TIMEOUT, IDLE_TIMEOUT, KEEPALIVE
from streamfsm.prefix_cache import PREFIX_CACHE_BYTES
from streamfsm.recovery.target import check_headers, check_url
from streamfsm.server.config_file import load_config
from streamfsm.store import Store

if TYPE_CHECKING:
    from streamfsm.search import Search
else:
    Search = object  # Tools that read the annotations need the name, and only a search needs the package.

_ONE_PROVIDER = ("upstream", "model", "key", "headers", "body_fields")


class Settings(Struct, frozen=True, kw_only=True):
    """The options of `streamfsm serve`. Times are in seconds."""

    upstream: str | None = None  # the base URL. None takes the profile's
    upstream_dialect: str | None = None  # None takes the profile's
    profile: str = "default"
    model: str | None = None
    strict: bool = False
    reset_tool_choice: bool = False
    cache_prompt: bool = False
    key: str | None = None  # None passes on the client's key
    key_command: tuple[str, ...] = ()  # a program that prints the key, and its arguments
    token: str | None = None  # what clients must present as their key
    allowed_hosts: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    pass_headers: tuple[str, ...] = ()  # the client's own
    body_fields: dict[str, Any] = {}  # None removes a field
    truncation: Literal["incomplete", "failed"] = "incomplete"
    starts_in_think: bool = False
    connect_timeout: float = 10
    idle_timeout: float = IDLE_TIMEOUT
    answer_timeout: float = ANSWER_TIMEOUT
    keepalive: float = KEEPALIVE
    shutdown_grace: float = 5
    limits: Limits = DEFAULT_LIMITS
    record: str | None = None
    calls: Literal["held", "streamed"] = "held"
    attempts: int | None = None  # None takes the configuration's, or else heals only broken answers
    config: str | Config | None = None  # a file is read again when it changes
    search: Search | None = None  # None takes the configuration's
    body_budget: int = BODY_BUDGET  # bytes, of all requests' bodies and histories
    prefix_cache: int = PREFIX_CACHE_BYTES  # bytes, or 0 for none
    store: str | Store = "memory"  # or "none", a SQLite file's path, or a valkey:// URL
    store_days: float = 30
    store_bytes: int | None = None  # None takes that store's own cap

    def __post_init__(self) -> None:
        if self.config is not None and any(getattr(self, name) for name in _ONE_PROVIDER):
            raise ValueError(
                f"a configuration names its own providers: give none of {', '.join(_ONE_PROVIDER)}"
            )
        if self.upstream is not None:
            check_url(self.upstream)
        if self.upstream_dialect is not None:
            find_dialect(self.upstream_dialect)
        check_headers(self.headers)
        for name, secret in (("key", self.key), ("token", self.token)):
            if secret is not None and not (secret and fits_header(secret)):
                raise ValueError(f"the {name} must be printable ASCII, and not empty")
        for name in ("connect_timeout", "idle_timeout", "answer_timeout", "keepalive", "body_budget"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive")
        if not self.shutdown_grace >= 0:
            raise ValueError("shutdown_grace must not be negative")
        if self.calls not in ("held", "streamed"):
            raise ValueError(f"calls must be 'held' or 'streamed', not {self.calls!r}")
        if self.attempts is not None and not 1 <= self.attempts <= MOST_ATTEMPTS:
            raise ValueError(f"attempts must be from 1 to {MOST_ATTEMPTS}")

    def __repr__(self) -> str:  # the fields hold keys
        return f"<Settings for {urlsplit(self.upstream or '').hostname or self.config or self.profile}>"

    def configuration(self) -> Config:
        """The providers, models and routes, whether a file or the other fields describe them."""
        config = self._providers()
        return config.with_search(self.search) if self.search else config

    def _providers(self) -> Config:
        if self.config is not None:
            return self.config if isinstance(self.config, Config) else load_config(self.config)
        return one_provider(
            self.upstream,
            passes_key=self.token is None,  # a token is for this proxy alone
            dialect=self.upstream_dialect,
            profile=self.profile,
            model=self.model,
            key=self.key,
            key_command=self.key_command,
            pass_headers=self.pass_headers,
            headers=self.headers,
            body_fields=self.body_fields,
        )
