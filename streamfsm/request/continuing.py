"""Asking for the rest of an answer that was cut."""

from typing import Literal

from streamfsm.request.model import Message, Reply, Request, Text
from streamfsm.request.profile import Profile
from streamfsm.request.report import Report

Continuation = Literal["", "prefill", "instruction", "repeat"]

_INSTRUCTION = (
    "Your last message was cut off by a connection fault. Continue it from exactly where it stops, even "
    "inside a word. Do not repeat any of it, and do not mention the fault."
)


def continue_from(
    said: str, request: Request, profile: Profile, prefills: bool, report: Report
) -> Continuation:
    """Add what was said to the turns, in the best way that the provider has."""
    if not said.strip():
        return "repeat" if said and request.output else ""
    if prefills and _can_prefill(request, profile):
        # After a trailing space models write something else, and Anthropic refuses one.
        _append(said.rstrip(), request)
        request.prefill = True
        if request.output:  # a grammar would begin the JSON again
            report.note(request.output.path, "continued", "The rest of the answer is not held to the format.")
            request.output = None
        return "prefill"
    if request.output:
        return "repeat"
    _append(said, request)
    request.turns.append(Message("user", [Text(_INSTRUCTION)], ""))
    return "instruction"


def needs_no_switch(profile: Profile) -> bool:
    """The switches in profiles are those of Chat routes."""
    return profile.prefill is not None and not (profile.prefill.message or profile.prefill.body)


def _can_prefill(request: Request, profile: Profile) -> bool:
    prefill = profile.prefill
    if prefill is None or request.choice.mode == "required" or (request.tools and not prefill.with_tools):
        return False
    effort = request.settings.get("effort")
    return prefill.with_thinking or bool(profile.thinking_off) or effort is None or effort.value == "none"


def _append(said: str, request: Request) -> None:
    """The client's own prefill, if it sent one, is the start of the same message."""
    last = request.turns[-1]
    if not isinstance(last, Reply) or last.calls:
        request.turns.append(last := Reply([], []))
    item = last.items[-1] if last.items else None
    if isinstance(item, Message) and item.parts and isinstance(part := item.parts[-1], Text):
        part.text += said
    else:
        last.items.append(Message("assistant", [Text(said)], ""))
