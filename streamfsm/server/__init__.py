"""The proxy as an ASGI app, and a fake provider to test against. Needs the `server` extra."""

from streamfsm.server.app import create_app
from streamfsm.server.settings import Settings
from streamfsm.testing.provider import replay

__all__ = ["Settings", "create_app", "replay"]
