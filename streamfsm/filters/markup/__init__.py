"""Tool calls that a model wrote as text.

`families` lists the markup as data, in the templates of `cursor`. `bodies` and `literals` read arguments,
`prose` knows what is code or quotation, and `reader` decides what is held and what becomes a call.
`quoting` finds the markup that a request holds.
"""

from streamfsm.filters.markup.quoting import call_key, calls_in, may_hold_calls
from streamfsm.filters.markup.reader import TRIGGERS, MarkupReader, calls_ending

__all__ = ["TRIGGERS", "MarkupReader", "call_key", "calls_ending", "calls_in", "may_hold_calls"]
