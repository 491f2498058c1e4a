"""From a history as clients keep it to one that strict endpoints accept.

Afterwards, neighbouring assistant items are one `Reply`, every call has a unique id, arguments that are a
JSON object and exactly one result, and no turn is empty. Nothing here refuses a request: a client resends
its history for ever, so one bad item would end the conversation.
"""

import re
from collections import deque
from collections.abc import Set

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import UNPARSED_ARGUMENTS, is_object, to_json
from streamfsm.core.text import quoted
from streamfsm.request.content import with_error_prefix
from streamfsm.request.decoding import decode_raw
from streamfsm.request.model import (
    UNANSWERED,
    CachedTurns,
    Entry,
    HistoryCall,
    Message,
    NeedsWholeHistory,
    Part,
    Passthrough,
    Reply,
    Request,
    Result,
    Text,
    Thought,
    Turn,
)
from streamfsm.request.names import ToolNames, compiled, fresh_call_id, identity
from streamfsm.request.notes import Notes

_NO_RESULT = "No result was recorded for this call."
_RUNNING = "This call is running. Its result will come in a later message."


def repair(request: Request, names: ToolNames, call_id: str, notes: Notes) -> Set[str]:
    """Make `request.turns`, and return the ids that the client's calls had."""
    history = request.history
    for item in history:
        if type(item) is not Message or item.role == "assistant" or _is_blank(item.parts):
            break
    else:  # the model has not spoken yet
        request.turns = list(history)  # type: ignore[arg-type]
        return frozenset()
    mender = _Repair(names, compiled(call_id), notes)
    request.turns = mender.run(history)
    return set(mender.by_id) if request.cached is None else {*request.cached.client_ids, *mender.by_id}


def end_with_the_user(turns: list[Turn], notes: Notes) -> None:
    """A retry may end with the assistant's words, which upstreams refuse or take for a prefill."""
    if isinstance(turns[-1], Reply) and not turns[-1].calls:
        notes.add("", "added_turn", "A user turn was added, since the history ends with the assistant.")
        turns.append(Message("user", [Text("Continue.")], ""))


def _is_blank(parts: list[Part]) -> bool:
    for part in parts:
        if type(part) is not Text:
            return False
        said: Text = part
        if said.extra or (said.text and not said.text.isspace()):
            return False
    return True


def _next_unanswered(calls: deque[HistoryCall] | None) -> HistoryCall | None:
    while calls:
        if (call := calls.popleft()).result is UNANSWERED:
            return call
    return None


class _Repair:
    """One pass over a history, which turns it into turns that every provider accepts."""

    def __init__(self, names: ToolNames, accepted_id: re.Pattern[str], notes: Notes) -> None:
        self._names = names
        self._accepted_id = accepted_id
        self._accepts = accepted_id.fullmatch
        self._notes = notes
        self._turns: list[Turn] = []
        self._reply: Reply | None = None  # the one still open to further assistant items
        self._calls: list[HistoryCall] = []
        self._ids: set[str] = set()
        self._known_names: dict[ToolRef, str] = {}
        # Calls by the client's id. Those that repeat an id within one reply queue behind the first.
        self.by_id: dict[str, HistoryCall] = {}
        self._repeats: dict[str, deque[HistoryCall]] = {}
        self._latest_calls: list[HistoryCall] = []
        self._latest_by_name: dict[str, deque[HistoryCall]] | None = None

    def run(self, history: list[Entry]) -> list[Turn]:
        for item in history:
            if type(item) is Result:
                self._result(item)
            elif type(item) is Message:
                self._message(item)
            elif type(item) is HistoryCall:
                self._call(item)
            elif type(item) is Passthrough and not item.by_assistant:
                self._add_turn(item)
            elif type(item) is CachedTurns:
                self._add_cached(item)
            else:
                self._add_to_reply(item)  # type: ignore[arg-type]
        call: HistoryCall
        for call in self._calls:
            if call.result is UNANSWERED:
                said = _RUNNING if call.is_async else _NO_RESULT
                self._notes.add(call.path, "missing_result", "A call with no result was given a stand-in.")
                call.result = Result("", [Text(said)], call.path)
        kept: list[Turn] = []
        for turn in self._turns:
            if type(turn) is CachedTurns:
                self._notes.repeat_step(turn.notes)
            if type(turn) is not Reply or self._says_something(turn):
                kept.append(turn)
        return kept

    def _add_cached(self, cached: CachedTurns) -> None:
        """They were repaired with no reply before them, and with no declared tool to clash with."""
        noted = len(self._notes.items)
        names = [self._names.name(tool, "") for tool in cached.tools.values()]
        if names != list(cached.tools) or len(self._notes.items) > noted or Reply in map(type, self._turns):
            raise NeedsWholeHistory
        self._notes.repeat_step(cached.notes)
        self._ids.update(cached.upstream_ids)
        self._add_turn(cached)

    def _add_turn(self, turn: Turn) -> None:
        self._reply = None
        self._turns.append(turn)

    def _add_to_reply(self, item: Message | Thought | HistoryCall | Passthrough) -> Reply:
        if self._reply is None:
            self._reply = Reply([], [])
            self._turns.append(self._reply)
        self._reply.items.append(item)
        return self._reply

    def _message(self, message: Message) -> None:
        by_assistant = message.role == "assistant"
        if _is_blank(message.parts) and not (message.extra and by_assistant):
            self._notes.add(message.path, "empty_turn", "An empty message was left out.")
        elif not by_assistant:
            self._add_turn(message)
        elif self._add_to_reply(message).calls:
            self._notes.add(message.path, "moved", "Text after a call joins the turn of that call.")

    def _result(self, result: Result) -> None:
        self._reply = None
        call: HistoryCall | None = None if result.loaded or result.name else self.by_id.get(result.call_id)
        if call is not None and call.result is UNANSWERED and call.turn == len(self._turns):
            call.result = result  # as nearly all are
        else:
            self._answer(result)

    def _call(self, call: HistoryCall) -> None:
        calls: list[HistoryCall] = self._add_to_reply(call).calls
        call.turn, call_id = len(self._turns), call.id
        first = self.by_id.setdefault(call_id, call)
        if first is not call:
            self._share_id(first, call)
        calls.append(call)
        self._calls.append(call)
        self._latest_calls, self._latest_by_name = calls, None

        if call_id in self._ids or not self._accepts(call_id):
            self._replace_id(call)
        self._ids.add(call.id)
        name = self._known_names.get(call.tool)
        if name is None:
            name = self._known_names[call.tool] = self._names.name(call.tool, call.path)
        call.name = name
        if not is_object(call.arguments):
            self._wrap_arguments(call)

    def _share_id(self, first: HistoryCall, call: HistoryCall) -> None:
        if first.turn == call.turn:
            self._repeats.setdefault(call.id, deque()).append(call)
        else:  # a later reply takes the id over
            self.by_id[call.id] = call
            self._repeats.pop(call.id, None)

    def _replace_id(self, call: HistoryCall) -> None:
        fresh = fresh_call_id(call.id, len(self._ids), self._accepted_id, self._ids)
        if call.id:
            fault = "is used twice" if call.id in self._ids else "does not suit the upstream"
            self._notes.add(call.path, "call_id", f"The id {quoted(call.id)} {fault}; it is now {fresh!r}.")
        call.id, call.had_no_id = fresh, not call.id

    def _wrap_arguments(self, call: HistoryCall) -> None:
        if call.arguments.strip():
            call.arguments = to_json({UNPARSED_ARGUMENTS: call.arguments})
            message = f"Arguments that are no JSON object are sent whole, under {UNPARSED_ARGUMENTS!r}."
        else:
            call.arguments = "{}"
            message = "Empty arguments are sent as {}."
        self._notes.add(call.path, "bad_arguments", message)

    def _answer(self, result: Result) -> None:
        if result.loaded:
            names = ", ".join(self._names.name(tool, result.path) for tool in result.loaded)
            result.parts.append(Text(f"These tools can now be called: {names}"))
        call = self.by_id.get(result.call_id) if result.call_id or not result.name else None
        if call is not None and call.result is not UNANSWERED:
            call = _next_unanswered(self._repeats.get(result.call_id))
        if call is None:
            call = self._called_by_name(result.name)
        if call is None or (call.is_async and call.turn != len(self._turns)):
            self._notes.add(result.path, "stray_result", "A result with no call is sent as user text.")
            label = Text(f"Result of the tool call {result.name or result.call_id}:")
            parts = with_error_prefix(result) if result.raw is None else [Text(decode_raw(result.raw))]
            self._turns.append(Message("user", [label, *parts], result.path))
            return
        call.result = result
        if call.turn != len(self._turns):
            self._notes.add(result.path, "moved", "A result was moved up to follow its call.")

    def _called_by_name(self, name: str) -> HistoryCall | None:
        """Gemini's clients and the legacy functions need not repeat a call's id."""
        if self._latest_by_name is None:
            self._latest_by_name = {}
            for call in self._latest_calls:
                self._latest_by_name.setdefault(call.tool.name, deque()).append(call)
        return _next_unanswered(self._latest_by_name.get(name))

    def _says_something(self, reply: Reply) -> bool:
        if reply.calls:
            return True
        path = ""
        for item in reply.items:
            if not isinstance(item, Thought) and not (isinstance(item, Message) and _is_blank(item.parts)):
                return True
            path = path or item.path
        self._notes.add(path, "empty_turn", "An assistant turn with no text and no call was left out.")
        return False


def drop_stale_thinking(request: Request, notes: Notes) -> None:
    """Some models tie a signature to the tools of its time, and refuse it once there are more."""
    places = [0] * (len(request.tools) - len(request.tools_at)) + request.tools_at
    first_seen: dict[object, int] = {}
    for tool, place in zip(request.tools, places, strict=True):
        first_seen.setdefault(identity(tool.ref), place)
    for place, item in enumerate(request.history):
        if type(item) is Result:  # Claude Code declares what a search found from then on
            for ref in item.loaded:
                first_seen[identity(ref)] = first_seen.get(identity(ref)) or place
    for item in request.history[: max(first_seen.values(), default=0)]:
        if type(item) is CachedTurns:
            raise NeedsWholeHistory
        if type(item) is Thought and item.states:
            item.states = []
            notes.add_once(
                item.path,
                "reasoning_dropped",
                "Thinking that was signed before the tools changed is left out.",
            )
