"""A search service's answer, read as pages of plain text. Anybody on the web may have written them."""

import html
import re
from typing import Any
from unicodedata import category
from urllib.parse import quote, urlsplit

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.request.decoding import without_lone_surrogates
from streamfsm.request.model import WebTool
from streamfsm.request.own_search import Found, Page
from streamfsm.search.backends import LONGEST_SNIPPET, MOST_PAGES, Backend

_LONGEST_TITLE = 200
_LONGEST_URL = 2000
_MOST_READ = 200  # Of an answer's results, most of which the client's domains may rule out.
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_JOINERS = "\u200c\u200d"  # These are invisible too, but Persian and the Indic scripts are spelt with them.


def read_answer(backend: Backend, query: str, tool: WebTool, status: int, body: bytes) -> Found:
    """An error's body is not passed on, since it may quote the key or the query."""
    if not 200 <= status < 300:
        advice = backend.advice.get(status, "")
        return Found(query, error=f"The search service answered with HTTP {status}. {advice}".strip())
    try:
        answer = results = msgspec.json.decode(without_lone_surrogates(body), type=dict[str, Any])
    except JSON_ERRORS:
        return Found(query, error="The search service's answer is not a JSON object.")
    for key in backend.results:
        results = results.get(key) if isinstance(results, dict) else None  # type: ignore[assignment]
    entries: Any = [] if results is None and backend.omits_empty_results else results
    if not isinstance(entries, list):
        return Found(query, error="The search service's answer has no list of results.")
    if not entries and answer.get("unresponsive_engines"):  # SearXNG says 200 when its engines are down.
        return Found(query, error="The search service's engines did not answer.")
    pages: dict[str, Page] = {}
    for entry in entries[:_MOST_READ]:
        url = _web_address(entry.get("url")) if isinstance(entry, dict) else None
        if url and url not in pages and len(pages) < MOST_PAGES and _is_allowed(url, tool):
            title = plain(entry.get("title"), _LONGEST_TITLE)
            pages[url] = Page(url, title or url, plain(entry.get(backend.snippet), LONGEST_SNIPPET))
    return Found(query, tuple(pages.values()))


def plain(text: Any, longest: int) -> str:
    """One line that can move no cursor, hide no words and open no tag, such as a chat template's."""
    if not isinstance(text, str):
        return ""
    text = _TERMINAL_ESCAPE.sub("", html.unescape(text[: 2 * longest]))
    return visible(text)[:longest].replace("<", "&lt;")


def visible(text: str) -> str:
    """The text on one line, without control characters or invisible ones."""
    kept = (c for c in " ".join(text.split()) if category(c) not in ("Cc", "Cf", "Cs") or c in _JOINERS)
    return "".join(kept)


def _web_address(url: Any) -> str | None:
    if not isinstance(url, str) or len(url) > _LONGEST_URL:
        return None
    url = quote(url.strip(), safe="%/:?#@!$&'()*+,;=~")
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return url if parts.scheme in ("http", "https") and parts.hostname else None


def _is_allowed(url: str, tool: WebTool) -> bool:
    if any(_is_within(url, domain) for domain in tool.blocked_domains or ()):
        return False
    return not tool.allowed_domains or any(_is_within(url, domain) for domain in tool.allowed_domains)


def _is_within(url: str, domain: str) -> bool:
    """A domain includes its subdomains, and may end in a path."""
    host, _, path = domain.rpartition("://")[2].partition("/")
    parts = urlsplit(url)
    is_on_host = f".{parts.hostname}".rstrip(".").endswith(f".{host.lower().lstrip('*.')}")
    return is_on_host and parts.path.startswith(f"/{path.partition('*')[0]}" if path else "")
