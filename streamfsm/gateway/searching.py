"""The steps that search the web between a model's turns, or in place of a model."""

from collections.abc import Generator

from msgspec.structs import replace

from streamfsm.core.failure import GATEWAY_TIMEOUT, ApiError, StreamFault
from streamfsm.dialects import find_dialect
from streamfsm.gateway.commands import Post
from streamfsm.gateway.relay import Fetch, Steps
from streamfsm.gateway.reply import Reply
from streamfsm.gateway.whole_response import WholeResponse
from streamfsm.machine.call import CallState
from streamfsm.recovery import Recovery
from streamfsm.request.model import WebTool
from streamfsm.request.own_search import Found
from streamfsm.search import Search
from streamfsm.search.backends import shortened
from streamfsm.search.results import read_answer, visible
from streamfsm.search.turns import Turns, query_of

_LONGEST_ANSWER = 4 << 20


class Searcher:
    """The searches of one request. Its `steps` follow each attempt of the recovery."""

    def __init__(self, service: Search, recovery: Recovery, reply: Reply) -> None:
        self._service = service
        self._recovery = recovery
        self._reply = reply
        self._turns = Turns(find_dialect(recovery.client).search_forms())
        self._searches = 0

    def steps(self) -> Steps:
        if tool := self._recovery.awaited_search:
            try:
                yield from self._after_turn(tool) if tool.query is None else self._answer(tool, tool.query)
            except StreamFault as fault:  # A filter raised, or the output limit was met.
                raise ApiError.of(fault.failure) from None

    def _answer(self, tool: WebTool, query: str) -> Steps:
        recovery, forms = self._recovery, self._turns.forms
        assert recovery.own_search and forms.answer
        found = yield from self._search(query, tool)
        recovery.next_turn(replace(recovery.own_search, answer=forms.answer(found)))

    def _after_turn(self, tool: WebTool) -> Steps:
        """The gate has found the turn complete. Without a search in it, the response ends as any other."""
        recovery, turns = self._recovery, self._turns
        assert recovery.own_search and recovery.translator
        pipeline = recovery.translator.pipeline
        if not pipeline.gate.has_call(pipeline.attempt, tool.function):
            return turns.cite(pipeline)
        calls, found = pipeline.end_turn(tool.function), {}
        self._reply.write(pipeline.take())
        for call in calls:
            if call.state is CallState.RELEASED:
                found[call] = yield from self._search(query_of(call), tool)
        self._searches += not found  # A turn whose searches were all vetoed counts too, or it could recur.
        is_spent = self._searches >= self._most(tool)
        turns.add(pipeline, tool.function, calls, found, is_spent)
        self._reply.write(pipeline.take())
        recovery.next_turn(replace(recovery.own_search, said=tuple(turns.said), is_spent=is_spent))

    def _most(self, tool: WebTool) -> int:
        return min(self._service.max_searches, tool.most_uses or self._service.max_searches)

    def _search(self, asked: str, tool: WebTool) -> Generator[Fetch, None, Found]:
        """A note never holds the query, which is part of the prompt."""
        query = visible(shortened(asked))
        self._searches += 1
        if self._searches > self._most(tool):
            found = Found(
                query, error="The limit of searches for one request was reached.", is_over_limit=True
            )
        elif not query:
            found = Found(query, error="The search was given no query.")
        else:
            found = yield from self._fetch(query, tool)
        if found.error:
            self._recovery.note("search_unavailable", found.error)
        else:
            self._recovery.note(
                "searched", f"A search by {self._service.use} found {len(found.pages)} pages."
            )
        return found

    def _fetch(self, query: str, tool: WebTool) -> Generator[Fetch, None, Found]:
        service, response = self._service, WholeResponse(_LONGEST_ANSWER)
        yield Fetch(Post(*service.request(query, tool)), response, time_limit=service.timeout)
        self._reply.upstream_headers = {}  # The client would take the service's rate limits for the model's.
        if response.failure is None or response.status >= 300:
            return read_answer(service.backend, query, tool, response.status, bytes(response.body))
        if response.failure.status == GATEWAY_TIMEOUT:
            return Found(query, error="The search service did not answer in time.")
        what = "'s answer was cut or too long" if response.status else " could not be reached"
        return Found(query, error=f"The search service{what}.")
