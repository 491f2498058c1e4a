"""The proxy as an ASGI app, and a fake provider to test against. Needs the `server` extra."""

from streamfsm.server.app import create_app
from streamfsm.server.provider import replay
from streamfsm.server.settings import Settings

__all__ = ["Settings", "create_app", "replay"]
