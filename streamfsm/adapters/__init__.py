"""Drivers that run a translator over real I/O.

The modules `asgi`, `wsgi`, `starlette` and `httpx` are imported by name. The last two need an extra.
"""

from typing import TYPE_CHECKING

from streamfsm.adapters.blocking import translate

if TYPE_CHECKING:
    from streamfsm.adapters.pump import atranslate
else:

    def __getattr__(name):
        """`atranslate` loads on first use, so that blocking code does not pay for anyio."""
        if name != "atranslate":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from streamfsm.adapters.pump import atranslate

        return atranslate


__all__ = ["atranslate", "translate"]
