"""Where a request may go: one provider, one model and one key."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from streamfsm.core.names import DialectName
from streamfsm.core.redaction import credentials
from streamfsm.core.text import fits_header
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import KEY_HEADERS, upstream_headers
from streamfsm.machine.outcome import Usage
from streamfsm.profiles import Profile, load_profile

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NEVER_PASSED = re.compile(
    "host|connection|keep-alive|upgrade|expect|te|trailer|accept-encoding|transfer-encoding|(content|proxy)-.*"
)
_Rate = Annotated[float, Meta(ge=0, le=1e12)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """What a model costs.

    For a million tokens. The cache's tokens cost as other input unless they have a price.
    """

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None

    def of(self, usage: Usage) -> float:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        for tokens, rate in (
            (usage.cached_tokens, self.cached),
            (usage.cache_write_tokens, self.cache_write),
        ):
            if rate is not None:
                cost += tokens * (rate - self.input)
        return cost / 1e6


class Target:
    """A base URL, and what to ask there. Treat it as immutable, and make it once for many requests.

    `url` and `dialect` default to the profile's, and `model` to the client's. `name` is the provider's:
    signed state that it issues goes back only to a target of that name. In `body_fields`, None removes one.
    `pass_headers` names the client's own headers that go upstream, besides the profile's. `key_command` is a
    program and its arguments, which a `Gateway` runs for a key that expires.
    """

    keeps_state = False  # The client's state is with this provider, so its ids pass both ways.
    key_variable = ""  # This tells a provider's keys apart in notes and logs, if it has several.

    def __init__(
        self,
        url: str | None = None,
        model: str | None = None,
        key: str | None = None,
        *,
        dialect: DialectName | None = None,
        profile: str | PathLike[str] | Profile = "default",
        name: str = "",
        headers: Mapping[str, str] | None = None,
        body_fields: Mapping[str, Any] | None = None,
        price: Price | None = None,
        pass_headers: Iterable[str] = (),
        key_command: Sequence[str] = (),
    ) -> None:
        profile = load_profile(profile)
        self.profile = profile.for_model(model) if model else profile
        self.url = check_url(url or profile.url or "")
        self.stated_dialect = dialect
        find_dialect(self.dialect)
        self.model = model
        self.key = None if key is None else check_key(key)
        self.name = name
        self.headers = check_headers(headers or {})
        self.body_fields = dict(body_fields or {})
        self.price = price
        self.pass_headers = check_passed_headers([*self.profile.pass_headers, *pass_headers])
        if isinstance(key_command, str):
            raise ValueError("key_command is a list of the program and its arguments")
        self.key_command = tuple(key_command)

    def __repr__(self) -> str:
        return f"<Target {self}>"

    def __str__(self) -> str:
        """Its name in notes and logs. A URL's path or query may hold a key, so only the host is shown."""
        provider = self.name or urlsplit(self.url).netloc
        return f"{provider}/{self.model}" if self.model else provider

    def with_key_name(self) -> str:
        return f"{self} ({self.key_variable})" if self.key_variable else str(self)

    @property
    def dialect(self) -> DialectName:
        """The one that is spoken there. A profile may choose another for a model or a request."""
        return self.stated_dialect or self.profile.dialect

    @property
    def deployment(self) -> tuple[str, str, str | None]:
        """One model at one provider, which is what targets that differ only in their keys have in common."""
        return self.name, self.url, self.model

    def using(self, key: str | None, profile: Profile | None = None, model: str | None = None) -> "Target":
        """The same provider with another key, profile or model."""
        other = Target.__new__(Target)
        vars(other).update(vars(self))
        other.key = None if key is None else check_key(key)
        other.profile = profile or self.profile
        if model:
            other.model, other.profile = model, other.profile.for_model(model)
        return other


def request_headers(
    target: Target, client: str, sent: Mapping[str, str], upstream: str | None = None
) -> dict[str, str]:
    """The headers of a request to a target, given those that a client of that dialect `sent`."""
    own_header = target.profile.auth(target.key) if target.key else None
    headers = upstream_headers(upstream or target.dialect, client, None if own_header else target.key, sent)
    for name in target.pass_headers:
        if name in sent and fits_header(sent[name]):
            headers[name] = sent[name]
    headers.update(own_header or (), **target.headers)
    return headers


def secrets_of(targets: Iterable[Target]) -> list[str]:
    return [
        secret
        for target in targets
        for secret in (target.key, *credentials(target.url, target.headers, target.body_fields))
        if secret
    ]


def check_url(url: str) -> str:
    wanted = "the upstream must be an http or https URL, such as https://api.deepseek.com/v1"
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:  # urlsplit's own message may quote the URL
        raise ValueError(wanted) from None
    if parts.username is not None:
        raise ValueError("the upstream's URL must hold no credentials: pass them as a key or a header")
    if not url.isprintable():
        raise ValueError(wanted)
    return url


def check_key(key: str) -> str:
    if not (key and fits_header(key)):
        raise ValueError("the key must be printable ASCII, and not empty")
    return key


def check_passed_headers(names: Iterable[str]) -> tuple[str, ...]:
    passed = tuple(check_headers(dict.fromkeys(names, "")))
    for name in passed:
        if name in KEY_HEADERS or _NEVER_PASSED.fullmatch(name):
            raise ValueError(f"the client's header {name!r} cannot be passed: it is for this hop alone")
    return passed


def check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and fits_header(value)):
            raise ValueError(f"the header {name!r} has a character that HTTP does not allow")
    return {name.lower(): value for name, value in headers.items()}
