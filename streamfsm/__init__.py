"""Translate LLM API streams and requests. The public API is what `__all__` lists."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamfsm.core.limits import Limits
from streamfsm.core.names import DialectName as DialectName
from streamfsm.core.names import Reason
from streamfsm.core.notes import Note
from streamfsm.core.notes import NoteCode as NoteCode
from streamfsm.filters.custom import Filter, ToolCall
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.step import Step
from streamfsm.machine.table import State
from streamfsm.translator import Translator
from streamfsm.version import __version__ as __version__

if TYPE_CHECKING:
    from streamfsm.check import Fault, check_stream
    from streamfsm.exchange import Exchange, RequestError, convert_request, convert_tool_choice
    from streamfsm.gateway.gateway import Gateway
    from streamfsm.gateway.receipt import Receipt
    from streamfsm.prefix_cache import PrefixCache
    from streamfsm.profiles import Profile, load_profile
    from streamfsm.recovery import Recovery, Target
    from streamfsm.wire.events import Event, parse_events
else:
    _HOMES = {
        "Event": ".wire.events",
        "parse_events": ".wire.events",
        "PrefixCache": ".prefix_cache",
        "Profile": ".profiles",
        "load_profile": ".profiles",
        "Gateway": ".gateway.gateway",
        "Receipt": ".gateway.receipt",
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


__all__ = [
    "Event",
    "Exchange",
    "Fault",
    "Filter",
    "Gateway",
    "Limits",
    "Note",
    "Outcome",
    "PrefixCache",
    "Profile",
    "Reason",
    "Receipt",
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
