"""The configuration as data: which targets answer for which model names."""

from fnmatch import fnmatchcase
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from streamfsm.core.redaction import credentials
from streamfsm.recovery.target import Target, secrets_of

if TYPE_CHECKING:
    from streamfsm.search import Search
else:
    Search = object  # Tools that read the annotations need the name, and only a search needs the package.

DEADLINE = 60.0
MOST_ATTEMPTS = 100
_LONGEST_NAME = 512  # Patterns are matched against a name that the client chose, so it is bounded.


class User(Struct, frozen=True):
    """One named caller. The name owns what is stored, so the token can change."""

    name: str
    inherits: str | None = None  # A token whose stored responses are now this user's.
    reads_metrics: bool = False

    def __repr__(self) -> str:
        return f"<User {self.name}>"


def hash_token(token: str) -> str:
    return sha256(token.encode()).hexdigest()


class Config(Struct, frozen=True, kw_only=True):
    """Providers, models and routes, whether a file or the flags have described them."""

    models: dict[str, tuple[Target, ...]]  # in order of use, with a target for each key
    routes: dict[str, tuple[Target, ...]] = {}  # by pattern
    for_any_name: tuple[Target, ...] = ()  # set where the name makes no difference
    providers: frozenset[str] = frozenset()  # Their names.
    search: Search | None = None
    users: dict[str, User] | None = None  # By the hashes of their tokens. With None, anyone may call.
    attempts: int | None = None
    deadline: float = DEADLINE
    passes_key: bool = False  # each client's own key goes upstream
    is_complete: bool = True  # If not, the provider is asked which models it has.
    secrets: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"<Config of {', '.join(dict.fromkeys(map(str, self.targets)))}>"  # the fields hold keys

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.for_any_name or tuple(target for targets in self.models.values() for target in targets)

    @property
    def holds_key(self) -> bool:
        """Whether a caller could spend somebody else's money."""
        targets = self.targets
        return bool(self.secrets or secrets_of(targets) or any(target.key_command for target in targets))

    def find(self, name: str) -> tuple[Target, ...]:
        if targets := self.for_any_name or self.models.get(name):
            return targets
        name = name[:_LONGEST_NAME]
        provider, slash, _ = name.partition("/")
        if slash and provider in self.providers:
            return self._at_provider(name, provider)
        return next((targets for pattern, targets in self.routes.items() if fnmatchcase(name, pattern)), ())

    def with_search(self, search: Search) -> "Config":
        secrets = self.secrets.union(filter(None, [search.key, *credentials(search.url or "", {}, {})]))
        variables = self.variables.union(filter(None, [search.key_env]))
        return replace(self, search=search, secrets=secrets, variables=variables)

    def _at_provider(self, name: str, provider: str) -> tuple[Target, ...]:
        """PROVIDER/MODEL is that very target, or goes by a route that names the provider, and stays there."""
        for targets in self.models.values():
            if named := tuple(target for target in targets if f"{target.name}/{target.model}" == name):
                return named
        for pattern, targets in self.routes.items():
            if pattern.startswith(f"{provider}/") and fnmatchcase(name, pattern):
                return tuple(target for target in targets if target.name == provider)
        return ()

    def window(self, name: str) -> int | None:
        """The least that is known, so that a conversation fits whichever target answers."""
        windows = (target.profile.context_window for target in self.find(name))
        return min(filter(None, windows), default=None)


def one_provider(url: str | None, *, passes_key: bool = False, **options: Any) -> Config:
    """What the flags describe. The options are those of `Target`."""
    target = Target(url, **options)
    return Config(
        models={target.model: (target,)} if target.model else {},
        for_any_name=(target,),
        passes_key=passes_key and target.key is None and not target.key_command,
        is_complete=False,
        secrets=frozenset(secrets_of([target])),
    )
