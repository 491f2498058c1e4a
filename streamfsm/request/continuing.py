"""The request for a further attempt at an answer that was cut.

No instruction asks a model to go on with a text: models that are asked so repeat words, skip them, or
take a cut number for a whole one, and nothing shows that they have.
"""

from typing import Literal

from streamfsm.core.tokens import estimate_text
from streamfsm.profiles import Profile
from streamfsm.request.model import Message, Reply, Request, Text
from streamfsm.request.notes import Notes

Continuation = Literal["", "prefill", "repeat"]

_TOO_LONG = (
    "Your reply reached the limit on output tokens inside a tool call, so no call was made. Make the call "
    "again, shorter: split the work over several turns if you have to, and write little before it."
)


def continue_from(
    text: str, spent_tokens: int, request: Request, profile: Profile, prefills: bool, notes: Notes
) -> Continuation:
    """Make the text a prefill, where the provider has one. Otherwise the request stays as it is."""
    cap = request.settings.get("max_tokens")
    tokens_left = cap.value - max(spent_tokens, estimate_text(text)) if cap else 1
    if not (text.strip() and prefills and tokens_left > 0 and _can_prefill(request, profile)):
        return "repeat" if text else ""
    # After a trailing space models write something else, and Anthropic refuses one.
    _append(text.rstrip(), request)
    request.prefill = True
    if cap:
        cap.value = tokens_left
    if request.output:  # a grammar would begin the JSON again
        notes.add(request.output.path, "continued", "The rest of the answer is not held to the format.")
        request.output = None
    return "prefill"


def say_call_was_too_long(request: Request) -> None:
    """The client's own prefill, if it sent one, stays last."""
    turns, last = request.turns, request.turns[-1:]
    is_prefill = any(isinstance(turn, Reply) and not turn.calls for turn in last)
    turns.insert(len(turns) - is_prefill, Message("user", [Text(_TOO_LONG)], ""))


def needs_no_switch(profile: Profile) -> bool:
    """The switches in profiles are those of Chat routes."""
    return profile.prefill is not None and not (profile.prefill.message or profile.prefill.body)


def _can_prefill(request: Request, profile: Profile) -> bool:
    prefill = profile.prefill
    if prefill is None or request.choice.mode == "required" or (request.tools and not prefill.with_tools):
        return False
    effort = request.settings.get("effort")
    return prefill.with_thinking or bool(profile.thinking_off) or effort is None or effort.value == "none"


def _append(text: str, request: Request) -> None:
    """The client's own prefill, if it sent one, is the start of the same message."""
    last = request.turns[-1]
    if not isinstance(last, Reply) or last.calls:
        request.turns.append(last := Reply([], []))
    item = last.items[-1] if last.items else None
    if isinstance(item, Message) and item.parts and isinstance(part := item.parts[-1], Text):
        part.text += text
    else:
        last.items.append(Message("assistant", [Text(text)], ""))
