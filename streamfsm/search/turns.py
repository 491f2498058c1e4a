"""The searches of one request, and what they add to the client's stream and to the model's next turn."""

import re

from msgspec.json import encode
from msgspec.structs import replace

from streamfsm.core.jsontext import arguments_object
from streamfsm.dialects.dialect import SearchForms
from streamfsm.machine.call import Call
from streamfsm.machine.output import Citation, Item
from streamfsm.request.model import Message, Text, Thought
from streamfsm.request.own_search import AnsweredCall, Found, Page, Round
from streamfsm.translator.pipeline import Pipeline

_NOT_RUN = "This call was not run, because it was made beside a search. If you still need it, make it again."
_NOT_ALLOWED = "This search was not run."
_LAST = "That was the last search that is allowed. Go on with what you have."
_END_OF_URL = r"(?=[.,;:!?]*(?:[\s)\]>\"'`*#]|\Z))"


def query_of(call: Call) -> str:
    query = arguments_object(call.item.text).get("query")
    return query if isinstance(query, str) else ""


class Turns:
    """The turns of one response in which the model searched."""

    def __init__(self, forms: SearchForms) -> None:
        self.forms = forms
        self.said: list[Message | Thought] = []
        self._pages: dict[str, Page] = {}

    def add(
        self, pipeline: Pipeline, function: str, calls: list[Call], found: dict[Call, Found], is_last: bool
    ) -> None:
        """Write a turn's searches for the client, and keep the turn for the model."""
        response, output = pipeline.response, pipeline.output
        results = []
        for number, call in enumerate(calls):
            for state in call.item.opaque:  # A call's signature names it by its place.
                response.opaque(replace(state, data=state.data | {"call": number}), None)
            result = found[call].text() if call in found else _NOT_RUN
            result = _NOT_ALLOWED if call.name == function and call not in found else result
            call_id = call.id or f"call_{output.token}_{len(output.items)}_{number}"
            results.append(AnsweredCall(call_id, call.item.tool, call.item.text, result))
        if is_last:
            results[-1] = replace(results[-1], result=f"{results[-1].result}\n\n{_LAST}")
        response.opaque(Round(results).as_state(), None)
        self.said += filter(None, map(_entry_of, output.model_items()))
        for each in found.values():
            self._pages |= {page.url: page for page in each.pages}
            for item in self.forms.items(each, f"{output.token}{len(output.items):04}"):
                response.passthrough(encode(item))

    def cite(self, pipeline: Pipeline) -> None:
        """Before the last turn is committed, cite the pages in its open message."""
        if not self._pages:
            return
        pipeline.attempt.sink.flush()
        if (message := pipeline.response.current).kind != "text":
            return
        pages, text = list(self._pages.values()), message.text
        linked = [
            Citation(page.url, page.title, *match.span())
            for page in pages
            for match in re.finditer(re.escape(page.url) + _END_OF_URL, text)
        ]
        for citation in self.forms.citations(pages, sorted(linked, key=lambda c: c.start_index)):
            pipeline.response.cite(citation)


def _entry_of(item: Item) -> Message | Thought | None:
    if item.kind == "reasoning":
        return Thought(item.text, list(item.opaque), "")
    return Message("assistant", [Text(item.text)], "") if item.kind == "text" and item.has_words() else None
