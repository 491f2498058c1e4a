"""Translate LLM API streams and requests. The public API is what `__all__` lists."""

from streamfsm.limits import Limits
from streamfsm.notes import Note

__version__ = "0.1.0"

__all__ = ["Limits", "Note"]
