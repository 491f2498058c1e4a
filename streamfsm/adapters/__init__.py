"""Run a translator over real I/O.

`streamfsm.adapters.starlette` and `streamfsm.adapters.httpx` are imported by name, since each needs an extra.
"""

from streamfsm.adapters.iterators import atranslate, translate

__all__ = ["atranslate", "translate"]
