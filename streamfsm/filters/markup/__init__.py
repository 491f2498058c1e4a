"""Tool calls that a model wrote as text.

`families` lists the markup as data, in the templates of `cursor`. `bodies` and `literals` read arguments,
`prose` knows what is code or quotation, and `reader` decides what is held and what becomes a call.
"""

from streamfsm.filters.markup.reader import TRIGGERS, MarkupReader, looks_like_call

__all__ = ["TRIGGERS", "MarkupReader", "looks_like_call"]
