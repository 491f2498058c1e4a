"""Translate LLM API streams and requests. The public API is what `__all__` lists."""

from streamfsm.check import Fault, check_stream
from streamfsm.events import Event, parse_events
from streamfsm.exchange import (
    Exchange,
    Profile,
    RequestError,
    convert_request,
    convert_tool_choice,
    load_profile,
)
from streamfsm.limits import Limits
from streamfsm.machine.answer import Outcome, Usage
from streamfsm.machine.table import State
from streamfsm.machine.tracing import Step
from streamfsm.notes import Note
from streamfsm.translator import Translator

__version__ = "0.1.0"

__all__ = [
    "Event",
    "Exchange",
    "Fault",
    "Limits",
    "Note",
    "Outcome",
    "Profile",
    "RequestError",
    "State",
    "Step",
    "Translator",
    "Usage",
    "check_stream",
    "convert_request",
    "convert_tool_choice",
    "load_profile",
    "parse_events",
]
