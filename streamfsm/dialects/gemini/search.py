"""A search of the gateway's own, as Gemini's grounding reports one."""

from collections.abc import Sequence

from streamfsm.core.jsontext import Json
from streamfsm.dialects.dialect import SearchForms
from streamfsm.machine.output import Citation
from streamfsm.request.own_search import Found, Page


def side_query(said: str, user_agent: str) -> str | None:
    """Only its header tells Gemini CLI's bare query from a question. Without it a model answers."""
    return said if user_agent.startswith("GeminiCLI") else None


def answer(found: Found) -> Json:
    """Gemini has no form for a search that failed, and its CLI shows the text as the tool's result."""
    candidate: Json = {
        "content": {"role": "model", "parts": [{"text": found.text()}]},
        "finishReason": "STOP",
    }
    if chunks := [{"web": {"uri": page.url, "title": page.title}} for page in found.pages]:
        candidate["groundingMetadata"] = {"webSearchQueries": [found.query], "groundingChunks": chunks}
    return {"candidates": [candidate]}


def citations(pages: Sequence[Page], linked: list[Citation]) -> list[Citation]:
    """Grounding lists all that the model was shown."""
    return [Citation(page.url, page.title) for page in pages]


FORMS = SearchForms(citations=citations, side_query=side_query, answer=answer)
