"""A search of the gateway's own, as Anthropic's server tool reports one."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.dialects.dialect import SearchForms
from streamfsm.machine.output import Citation
from streamfsm.request.own_search import Found, Page

_SIDE_PROMPT = "Perform a web search for the query: "  # Claude Code's.
_LONGEST_QUOTE = 150


def side_query(said: str, user_agent: str) -> str | None:
    return said.removeprefix(_SIDE_PROMPT) if said.startswith(_SIDE_PROMPT) else None


def items(found: Found, token: str) -> list[Json]:
    use_id = f"srvtoolu_{token}"
    content: Json | list[Json] = [
        {
            "type": "web_search_result",
            "title": p.title,
            "url": p.url,
            "encrypted_content": "",
            "page_age": None,
        }
        for p in found.pages
    ]
    if found.error:
        code = "max_uses_exceeded" if found.is_over_limit else "unavailable"
        content = {"type": "web_search_tool_result_error", "error_code": code}
    return [
        {"type": "server_tool_use", "id": use_id, "name": "web_search", "input": {"query": found.query}},
        {"type": "web_search_tool_result", "tool_use_id": use_id, "content": content},
    ]


def answer(found: Found) -> Json:
    """Claude Code reads only titles and URLs from the result, so the excerpts are in the text."""
    blocks = items(found, sha256(found.query.encode()).hexdigest()[:24])
    return {
        "type": "message",
        "role": "assistant",
        "content": [*blocks, {"type": "text", "text": found.text()}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def citations(pages: Sequence[Page], linked: list[Citation]) -> list[Citation]:
    urls, cited = {citation.url for citation in linked}, []
    for page in pages:
        if page.url in urls:
            fields = {"type": "web_search_result_location", "url": page.url, "title": page.title}
            fields |= {"cited_text": page.snippet[:_LONGEST_QUOTE], "encrypted_index": ""}
            cited.append(Citation(page.url, page.title, raw_json=encode(fields)))
    return cited


FORMS = SearchForms(
    items=items,
    item_types=("server_tool_use", "web_search_tool_result"),
    citations=citations,
    side_query=side_query,
    answer=answer,
)
