"""Reads the configuration file, which docs/routing.md describes."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamfsm.core.text import closest, printable
from streamfsm.core.toml_file import parse_toml
from streamfsm.dialects import DIALECTS
from streamfsm.gateway.config import DEADLINE, MOST_ATTEMPTS, Config, User, hash_token
from streamfsm.profiles import FIELDS, Profile, built_in, load_profile
from streamfsm.recovery import Price, Target
from streamfsm.recovery.target import check_headers, check_key, check_url, secrets_of

if TYPE_CHECKING:
    from streamfsm.search import Search

FORMAT_VERSION = 1
_LARGEST_FILE = 1 << 20

_KEY_HEADER = re.compile(r"authorization|(^|[-_])(api[-_]?key|key|token|secret)$", re.IGNORECASE)
_KEY_FIELD = re.compile(r"(\w*api|auth|access|bearer)?[-_]?(key|token|secret)s?", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SURELY_A_NAME = re.compile(r"[A-Z][A-Z\d]{0,15}(_[A-Z\d]{1,16})*")
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)
_USER_NAME = re.compile(r"[\w.@+-]{1,128}")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_Name = Annotated[str, Meta(min_length=1)]


def load_config(
    path: str | os.PathLike[str], environ: Mapping[str, str] = os.environ, unset: list[str] | None = None
) -> Config:
    """Raises a ValueError of one line, which names the key at fault.

    With `unset`, a provider's key variable that is not set is added to it, and its targets are left out.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"it is larger than {_LARGEST_FILE} bytes")
        return _Loader(Path(path).parent, environ, unset).load(parse_toml(data))
    except OSError as error:
        cause = error.strerror
    except ValueError as error:
        cause = str(error)
    raise ValueError(printable(f"{os.fspath(path)}: {cause}"))


class _FileTable(Struct):
    """The top level of a configuration file."""

    version: int = FORMAT_VERSION
    attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)] | None = None
    deadline: Annotated[float, Meta(gt=0, le=86400)] = DEADLINE
    providers: dict[str, Any] = {}
    models: dict[str, Any] = {}
    routes: dict[str, Any] = {}
    users: dict[str, Any] | None = None
    search: dict[str, Any] | None = None


class _ProviderTable(Struct):
    """One `[providers.NAME]` table."""

    url: str | None = None
    profile: _Name | None = None
    key_env: str | list[str] | None = None
    key_command: list[_Name] = []
    headers: dict[str, str] = {}
    header_env: dict[str, str] = {}
    body_fields: dict[str, Any] = {}


class _ModelTable(Struct):
    """One `[models.NAME]` table."""

    use: _Name | Annotated[list[_Name], Meta(min_length=1)]
    price: dict[str, Any] | None = None  # Of the first entry of `use`.
    prices: dict[str, Any] = {}  # By entry.
    body_fields: dict[str, Any] = {}


class _SearchTable(Struct):
    """The `[search]` table."""

    use: str
    url: str | None = None
    key_env: str | None = None
    max_searches: Annotated[int, Meta(ge=1, le=100)] | None = None
    timeout: Annotated[float, Meta(gt=0, le=600)] | None = None


class _UserTable(Struct):
    """One `[users.NAME]` table."""

    token_env: str | None = None
    token_sha256: str | None = None
    inherits_env: str | None = None
    metrics: bool = False


class _Upstream(Struct):
    """A provider's table, checked and filled in."""

    profile: Profile
    keys: dict[str | None, str]  # Each with the name of its variable.
    options: dict[str, Any]


class _Misplaced(ValueError):
    """An error in the file. Its message already names the key."""


# Where a provider is cannot differ by model.
_PROFILE_FIELDS = [name for name in FIELDS if name not in ("name", "sources", "url", "key_env")]


class _Loader:
    """The reading of one file into a `Config`, with its keys taken from the environment."""

    def __init__(self, directory: Path, environ: Mapping[str, str], unset: list[str] | None) -> None:
        self._unset = unset
        self._directory = directory
        self._environ = environ
        self._variables: set[str] = set()

    def load(self, table: dict[str, Any]) -> Config:
        if table.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ValueError(f"version: this streamfsm reads version {FORMAT_VERSION}")
        file, _ = _read(_FileTable, table, ())
        providers = {name: self._provider(name, entry) for name, entry in file.providers.items()}
        models = {name: self._model(name, entry, providers) for name, entry in file.models.items()}
        if not models:
            raise ValueError('models: add one, as in [models.main] use = ["PROVIDER/MODEL"]')
        routes = {}
        for pattern, model in file.routes.items():
            with _at("routes", pattern):
                if "*" in routes:
                    raise ValueError('it can never match, since "*" comes before it')
                if not isinstance(model, str):
                    raise ValueError("give a model's name; a pattern with a dot needs quotes")
                routes[pattern] = models[_one_of(model, models, "model")]
        users = None if file.users is None else self._users(file.users)
        secrets = {secret for targets in models.values() for secret in secrets_of(targets)}
        values = [self._environ[name].strip() for name in self._variables]
        config = Config(
            models=models,
            routes=routes,
            users=users,
            providers=frozenset(providers),
            attempts=file.attempts,
            deadline=file.deadline,
            secrets=frozenset(secrets | {value.rpartition(" ")[2] for value in values}),
            variables=frozenset(self._variables),
        )
        return config if file.search is None else config.with_search(self._search(file.search))

    def _search(self, entry: Any) -> "Search":
        from streamfsm.search.backends import BACKENDS, Search

        table, _ = _read(_SearchTable, entry, ("search",))
        with _at("search", "use"):
            backend = BACKENDS[_one_of(table.use, BACKENDS, "search service")]
        with _at("search", "key_env"):
            # The usual key goes only to the usual address.
            variable = table.key_env or (None if table.url else backend.key_env)
            key = None if variable is None else self._secret(variable)
        given = {name: value for name, value in msgspec.structs.asdict(table).items() if value is not None}
        given.update(key=key, key_env=variable)
        with _at("search"):
            return Search(**given)

    def _provider(self, name: str, entry: Any) -> _Upstream:
        here = ("providers", name)
        with _at(*here):
            if not _BARE_KEY.fullmatch(name.replace(".", "")):
                raise ValueError("a provider's name may have letters, digits, dots, - and _")
        table, overrides = _read(_ProviderTable, entry, here, _PROFILE_FIELDS)
        with _at(*here, "profile"):
            profile = self._profile(table.profile or (name if name in built_in() else "default"))
        profile = _overridden(profile, overrides, here)
        with _at(*here, "url"):
            if not (url := table.url or profile.url):
                close = None if table.profile else closest(name, set(built_in()) - {name})
                raise ValueError("it is missing" + (f"; did you mean [providers.{close}]?" if close else ""))
            check_url(url)
        with _at(*here, "headers"):
            headers = check_headers(table.headers)
            if named := next(filter(_KEY_HEADER.search, headers), None):
                raise ValueError(f"keys are not written in this file: name a variable in header_env.{named}")
        for header, variable in table.header_env.items():
            with _at(*here, "header_env", header):
                headers |= check_headers({header: self._secret(variable)})
        with _at(*here, "key_env"):
            keys = self._keys(table, profile)
        options = {"url": url, "headers": headers, "body_fields": table.body_fields}
        options["key_command"] = table.key_command
        return _Upstream(profile, keys, options)

    def _users(self, tables: dict[str, Any]) -> dict[str, User]:
        users: dict[str, User] = {}
        holders: dict[str, str] = {}  # The name that each token, current or inherited, belongs to.
        for name, entry in tables.items():
            token_hash, user = self._user(name, entry)
            with _at("users", name):
                for held in token_hash, hash_token(user.inherits) if user.inherits else token_hash:
                    if holders.setdefault(held, name) != name:
                        raise ValueError(f"it names the same token as users.{holders[held]}")
            users[token_hash] = user
        return users

    def _user(self, name: str, entry: Any) -> tuple[str, User]:
        here = ("users", name)
        table, _ = _read(_UserTable, entry, here)
        with _at(*here):
            if not _USER_NAME.fullmatch(name):
                raise ValueError("a user's name may have letters, digits and . @ + - _")
            if (table.token_env is None) == (table.token_sha256 is None):
                raise ValueError("give either token_env or token_sha256")
        if table.token_env is not None:
            with _at(*here, "token_env"):
                token_hash = hash_token(self._secret(table.token_env))
        else:
            with _at(*here, "token_sha256"):
                if not _SHA256.fullmatch(token_hash := table.token_sha256.lower()):
                    raise ValueError("give the token's SHA-256, as 64 hexadecimal digits")
                if token_hash == hash_token(""):
                    raise ValueError("this is the hash of an empty token")
        with _at(*here, "inherits_env"):
            inherits = None if table.inherits_env is None else self._secret(table.inherits_env)
        return token_hash, User(name, inherits, table.metrics)

    def _profile(self, name: str) -> Profile:
        if name.endswith(".toml"):
            return load_profile(self._directory / name)
        return load_profile(_one_of(name, built_in(), "profile"))

    def _keys(self, table: _ProviderTable, profile: Profile) -> dict[str | None, str]:
        named = table.key_env
        if table.key_command:
            if named:
                raise ValueError("give key_env or key_command, not both")
            return {None: ""}
        if named is None:
            named = profile.key_env_for(table.url) or []
        if not (names := [named] if isinstance(named, str) else named):
            return {None: ""}
        if self._unset is not None:
            missing = [
                n for n in names if _SURELY_A_NAME.fullmatch(n) and not self._environ.get(n, "").strip()
            ]
            self._unset += missing
            names = [name for name in names if name not in missing]
        return {self._secret(name): name for name in names}

    def _secret(self, variable: str) -> str:
        value = self._environ.get(variable, "").strip() if _VARIABLE.fullmatch(variable) else ""
        if value:
            self._variables.add(variable)
            return check_key(value)
        if _SURELY_A_NAME.fullmatch(variable):
            raise ValueError(f"the environment variable {variable} is not set")
        # It is not repeated, since it may be the key itself.
        raise ValueError("give the name of an environment variable that is set")

    def _model(self, name: str, entry: Any, providers: dict[str, _Upstream]) -> tuple[Target, ...]:
        here = ("models", name)
        table, overrides = _read(_ModelTable, entry, here, _PROFILE_FIELDS)
        uses = dict.fromkeys([table.use] if isinstance(table.use, str) else table.use)
        prices = {}
        if table.price is not None:
            prices[next(iter(uses))] = _read(Price, table.price, (*here, "price"))[0]
        for use, price in table.prices.items():
            with _at(*here, "prices", use):
                prices[_one_of(use, uses, "entry of use")] = _read(Price, price, (*here, "prices", use))[0]
        targets = []
        for use in uses:
            provider, _, model = use.partition("/")
            with _at(*here, "use"):
                if not model:
                    raise ValueError(f"write {use!r} as PROVIDER/MODEL")
                upstream = providers[_one_of(provider, providers, "provider")]
            profile = _overridden(upstream.profile, overrides, here)
            options = upstream.options | {"body_fields": upstream.options["body_fields"] | table.body_fields}
            for key, variable in upstream.keys.items():
                target = Target(
                    model=model, key=key, profile=profile, name=provider, price=prices.get(use), **options
                )
                target.key_variable = variable if len(upstream.keys) > 1 else ""
                targets.append(target)
        return tuple(targets)


def _overridden(profile: Profile, overrides: dict[str, Any], here: tuple[str, ...]) -> Profile:
    if isinstance(dialect := overrides.get("dialect"), str):
        with _at(*here, "dialect"):
            _one_of(dialect, DIALECTS, "dialect")
    with _at(*here):
        return profile.updated(overrides) if overrides else profile


def _read(
    shape: type[Any], table: Any, here: tuple[str, ...], others: Sequence[str] = ()
) -> tuple[Any, dict[str, Any]]:
    """A table as that shape, and its fields that are among `others`."""
    own = shape.__struct_fields__
    with _at(*here):
        if not isinstance(table, dict):
            raise ValueError("it must be a table")
        for key, value in table.items():
            if key not in own and key not in others:
                with _at(*here, key):
                    raise ValueError(_unknown_key(key, value, [*own, *others], own))
        checked = msgspec.convert({key: table[key] for key in own if key in table}, shape)
    return checked, {key: value for key, value in table.items() if key not in own}


def _unknown_key(key: str, value: Any, known: list[str], own: tuple[str, ...]) -> str:
    if _KEY_FIELD.fullmatch(key):
        place = "token_env" if "token_env" in own else "the provider's key_env"
        return f"keys are not written in this file: name a variable in {place}"
    if close := closest(key, known):
        return f"unknown key; did you mean {close}?"
    if "use" in own and isinstance(value, dict) and "use" in value:
        return 'a name with a dot needs quotes, as in [models."gpt-4.1"]'
    return f"unknown key; choose from {', '.join(own)}" + (" or a profile's" if len(known) > len(own) else "")


def _one_of(name: str, known: Mapping[str, object], kind: str) -> str:
    if name in known:
        return name
    close = closest(name, known)
    hint = f"did you mean {close}?" if close else f"choose from {', '.join(known)}" if known else "add it"
    raise ValueError(f"there is no {kind} {name!r}; {hint}")


@contextmanager
def _at(*keys: str) -> Iterator[None]:
    """Put the key's name in front of an error."""
    try:
        yield
    except _Misplaced:
        raise
    except (ValueError, msgspec.MsgspecError) as error:
        cause, _, inner = str(error).partition(" - at `")
        inner = inner and "." + inner.strip("$.`")
        place = ".".join(key if _BARE_KEY.fullmatch(key) else f'"{key}"' for key in keys) + inner
        for word, toml_word in (("Object missing", "missing"), ("`object", "`table"), (" | null", "")):
            cause = cause.replace(word, toml_word)
        raise _Misplaced(f"{place.lstrip('.')}: {cause[:1].lower()}{cause[1:]}") from None
