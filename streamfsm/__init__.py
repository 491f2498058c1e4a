"""Translate LLM API streams and requests. The public API is what `__all__` lists."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamfsm import compiled  # noqa: F401  (first, since it decides how the others are loaded)
from streamfsm.core.limits import Limits
from streamfsm.core.notes import Note
from streamfsm.filters.custom import Filter, ToolCall
from streamfsm.machine.answer import Outcome, Usage
from streamfsm.machine.step import Step
from streamfsm.machine.table import State
from streamfsm.translator import Translator

if TYPE_CHECKING:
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
    from streamfsm.recovery import Recovery, Target
else:
    _HOMES = {
        "Event": ".events",
        "parse_events": ".events",
        "Fault": ".check",
        "check_stream": ".check",
        "Recovery": ".recovery",
        "Target": ".recovery",
    }

    def __getattr__(name):
        """These load on first use, so that translating streams does not pay for them."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(_HOMES.get(name, ".exchange"), __name__)
        return globals().setdefault(name, getattr(module, name))


__version__ = "0.2.0"

__all__ = [
    "Event",
    "Exchange",
    "Fault",
    "Filter",
    "Limits",
    "Note",
    "Outcome",
    "Profile",
    "Recovery",
    "RequestError",
    "State",
    "Step",
    "Target",
    "ToolCall",
    "Translator",
    "Usage",
    "check_stream",
    "convert_request",
    "convert_tool_choice",
    "load_profile",
    "parse_events",
]
