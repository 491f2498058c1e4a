"""Translate LLM API streams and requests. The public API is what `__all__` lists."""

from streamfsm.events import Event, parse_events
from streamfsm.limits import Limits
from streamfsm.machine.answer import Outcome, Usage
from streamfsm.machine.table import State
from streamfsm.machine.tracing import Step
from streamfsm.notes import Note
from streamfsm.translator import Translator

__version__ = "0.1.0"

__all__ = ["Event", "Limits", "Note", "Outcome", "State", "Step", "Translator", "Usage", "parse_events"]
