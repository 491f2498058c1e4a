"""The search services, as data: how each is asked, and where its answer has the results."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Struct

from streamfsm.core.jsontext import Json
from streamfsm.core.text import suggestion
from streamfsm.core.urls import join_url
from streamfsm.recovery.target import check_key, check_url
from streamfsm.request.model import WebTool

MOST_PAGES = 8
LONGEST_SNIPPET = 1000

_LONGEST_QUERY, _MOST_WORDS = 400, 50  # Brave refuses more, and Tavily more characters.


def _with_sites(query: str, tool: WebTool) -> str:
    """For a service that takes domains only as operators. Results are checked against them anyway."""
    wanted = " OR ".join(f"site:{domain}" for domain in tool.allowed_domains or ())
    longer = f"{query} {wanted}".strip()
    return longer if longer == shortened(longer) else query


def _searxng(query: str, tool: WebTool) -> Json:
    # A word that begins with ! would choose an engine, or redirect to another site.
    words = " ".join(word.lstrip("!") for word in query.split())
    return {"q": _with_sites(words, tool), "format": "json"}


def _brave(query: str, tool: WebTool) -> Json:
    return {"q": _with_sites(query, tool), "count": MOST_PAGES, "text_decorations": "false"}


def _tavily(query: str, tool: WebTool) -> Json:
    domains = {"include_domains": tool.allowed_domains, "exclude_domains": tool.blocked_domains}
    return {"query": query, "max_results": MOST_PAGES} | {
        key: names for key, names in domains.items() if names
    }


def _exa(query: str, tool: WebTool) -> Json:
    domains = {"includeDomains": tool.allowed_domains, "excludeDomains": tool.blocked_domains}
    fields = {
        "query": query,
        "numResults": MOST_PAGES,
        "contents": {"text": {"maxCharacters": LONGEST_SNIPPET}},
    }
    return fields | {key: names for key, names in domains.items() if names}


class Backend(Struct, frozen=True, kw_only=True):
    """One search service's API."""

    url: str | None  # None for one that users host themselves.
    path: str = "/search"
    parameters: Callable[[str, WebTool], Json]
    is_posted: bool = False  # The parameters go in a JSON body, and not in the URL.
    key_env: str | None = None
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    results: tuple[str, ...] = ("results",)  # The keys that lead to the list.
    omits_empty_results: bool = False
    snippet: str = "content"
    advice: dict[int, str] = {}  # By the status of a refusal.


BACKENDS = {
    "searxng": Backend(url=None, parameters=_searxng, advice={403: "Add json to its search.formats."}),
    "brave": Backend(
        url="https://api.search.brave.com",
        path="/res/v1/web/search",
        parameters=_brave,
        key_env="BRAVE_API_KEY",
        key_header="x-subscription-token",
        key_prefix="",
        results=("web", "results"),
        omits_empty_results=True,
        snippet="description",
    ),
    "tavily": Backend(
        url="https://api.tavily.com", parameters=_tavily, is_posted=True, key_env="TAVILY_API_KEY"
    ),
    "exa": Backend(
        url="https://api.exa.ai",
        parameters=_exa,
        is_posted=True,
        key_env="EXA_API_KEY",
        key_header="x-api-key",
        key_prefix="",
        snippet="text",
    ),
}


class SearchRequest(NamedTuple):
    """An HTTP request to a search service. With no `content` it is a GET."""

    url: str
    path: str
    headers: dict[str, str]
    content: bytes | None


class Search(Struct, frozen=True):
    """The search service that a gateway uses: one of `BACKENDS`, at its usual address or at `url`."""

    use: str
    url: str | None = None
    key: str | None = None
    key_env: str | None = None  # Where the key was found, so that it can be kept from an agent.
    max_searches: int = 8  # For one request.
    timeout: float = 20

    def __post_init__(self) -> None:
        backend = find_backend(self.use)
        if not (url := self.url or backend.url):
            raise ValueError(f"{self.use} needs the URL of your server")
        try:
            check_url(url)
        except ValueError:
            raise ValueError("give an http or https URL with no credentials in it") from None
        if self.key is not None:
            check_key(self.key)
        elif backend.key_env:
            raise ValueError(f"{self.use} needs a key")
        if not (self.max_searches > 0 and self.timeout > 0):
            raise ValueError("max_searches and timeout must be positive")

    def __repr__(self) -> str:
        return f"<Search by {self.use}>"  # The fields hold a key.

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.use]

    def request(self, query: str, tool: WebTool) -> SearchRequest:
        """The query is only ever a parameter, so no model chooses where this goes."""
        backend = self.backend
        base = self.url or backend.url or ""
        path = "" if urlsplit(base).path.rstrip("/").endswith(backend.path) else backend.path
        headers, parameters, content = {"accept": "application/json"}, backend.parameters(query, tool), None
        if self.key:
            headers[backend.key_header] = backend.key_prefix + self.key
        if backend.is_posted:
            headers["content-type"], content = "application/json", msgspec.json.encode(parameters)
        else:
            path += f"?{urlencode(parameters)}"
        return SearchRequest(join_url(base, path), backend.path, headers, content)


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"the search services are {', '.join(BACKENDS)}.{suggestion(name, BACKENDS)}")
    return BACKENDS[name]


def shortened(query: str) -> str:
    return " ".join(query[:_LONGEST_QUERY].split()[:_MOST_WORDS])
