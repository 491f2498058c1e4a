"""The proxy as an ASGI app, and a fake provider to test against. Needs the `server` extra."""

from typing import TYPE_CHECKING, Any

from streamfsm.server.access_log import Receipt
from streamfsm.server.app import create_app
from streamfsm.server.auth import Grant
from streamfsm.server.settings import Settings

if TYPE_CHECKING:
    from streamfsm.testing.provider import replay

__all__ = ["Grant", "Receipt", "Settings", "create_app", "replay"]


def __getattr__(name: str) -> Any:
    if name != "replay":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamfsm.testing.provider import replay  # the proxy itself has no use for what this loads

    return replay
