"""A search of the gateway's own, as OpenAI's hosted tool reports one."""

from streamfsm.core.jsontext import Json
from streamfsm.dialects.dialect import SearchForms
from streamfsm.dialects.responses.names import PROGRESS
from streamfsm.request.own_search import Found


def items(found: Found, token: str) -> list[Json]:
    stages = ("in_progress", "searching") if found.error else ("in_progress", "searching", "completed")
    sources = [{"type": "url", "url": page.url} for page in found.pages]
    item = {
        "id": f"ws_{token}",
        "type": "web_search_call",
        "status": "failed" if found.error else "completed",
        "action": {"type": "search", "query": found.query, "queries": [found.query], "sources": sources},
        # The writer gives these their place.
        PROGRESS: [
            {"type": f"response.web_search_call.{stage}", "item_id": "", "output_index": 0}
            for stage in stages
        ],
    }
    return [item]


FORMS = SearchForms(items=items, item_types=("web_search_call",))
