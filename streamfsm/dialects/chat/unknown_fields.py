"""The fields of a Chat chunk that the reader does not know, for a Chat client."""

from typing import Any

import msgspec

from streamfsm.core.jsontext import Json
from streamfsm.dialects.chat.call_fragments import CallFragments
from streamfsm.dialects.chat.chunks import Delta, Fragment, Function
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.extras import Extras

# A `type` is left out too, since it would make the chunk read as another dialect's event.
_CHUNK = ("type", "object", "model", "choices", "usage", "error")
_CHOICE = ("index", "delta", "message", "text", "tool_calls", "finish_reason", "logprobs", "usage", "error")
_DELTA = frozenset(("role", *Delta.__struct_fields__))
_FRAGMENT = ("type", *Fragment.__struct_fields__)
_OTHER_SPELLINGS = ("reasoning", "reasoning_text")


class UnknownFields:
    """Looks at each chunk twice: before the reader, which may begin the answer with it, and after."""

    def __init__(self, attempt: Attempt, padding: tuple[str, ...]) -> None:
        self._attempt = attempt
        self._extras: Extras = attempt.output.extras
        self._padding = padding
        self._choice: Json = {}

    def read_envelope(self, payload: bytes) -> bool:
        """Returns whether the chunk's top level had news."""
        chunk, output = msgspec.json.decode(payload), self._attempt.output
        own = self._attempt.context.choice
        self._choice = next(
            (c for c in chunk.get("choices") or () if str(c.get("index") or 0) == str(own)), {}
        )
        delta = self._delta()
        if not (output.envelope or self._choice.get("finish_reason")):  # These go in the opening chunk.
            self._extras.keep(output.details, self._choice, (*_CHOICE, *self._padding))
        if not self._extras.reasoning_field:
            spelled = (key for key in _OTHER_SPELLINGS if delta.get(key) and type(delta[key]) is str)
            self._extras.reasoning_field = next(spelled, "")
        if chunk.get("choices") is None and not chunk.get("usage"):
            return False
        # An answer keeps its first id and time. Azure opens with blank ones.
        settled = [key for key in ("id", "created") if key in output.envelope or not chunk.get(key)]
        if not self._extras.keep(output.envelope, chunk, (*_CHUNK, *self._padding, *settled)):
            return False
        self._attempt.renamed()
        return True

    def read_choice(self, calls: CallFragments | None) -> bool:
        """Returns whether the chunk's choice had news."""
        extras, choice, delta = self._extras, self._choice, self._delta()
        details, has_news = self._attempt.output.details, False
        for fragment in delta.get("tool_calls") or ():
            if calls and (call := calls.call_at(fragment.get("index"), fragment.get("id"))):
                has_news |= extras.keep_for_call(call.item, fragment, _FRAGMENT)
                has_news |= extras.keep_for_call(
                    call.item, fragment.get("function"), Function.__struct_fields__, "function"
                )
        in_delta = {
            key: value for key, value in extras.unknown(delta, _DELTA).items() if value not in ("", [], {})
        }
        in_choice = extras.unknown(choice, (*_CHOICE, *self._padding))
        in_choice = {key: value for key, value in in_choice.items() if value != {} or key not in details}
        # A list is about this chunk's tokens. Anything else is news only when it changes.
        news = {k: v for k, v in in_choice.items() if details.get(k) != v or (type(v) is list and v)}
        has_news |= extras.keep(details, in_choice)
        event = {"delta": in_delta} | ({} if choice.get("finish_reason") else news)
        if event != {"delta": {}} and not extras.is_rewritten:
            extras.event(event, bool(self._attempt.calls))
        return has_news or bool(in_delta or news)

    def _delta(self) -> Json:
        delta: Any = self._choice.get("delta") or self._choice.get("message")
        return delta if type(delta) is dict else {}
