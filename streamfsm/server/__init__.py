"""The proxy as an ASGI app. Needs the `server` extra."""

from streamfsm.gateway.receipt import Receipt
from streamfsm.gateway.request import Grant
from streamfsm.server.app import create_app
from streamfsm.server.settings import Settings

__all__ = ["Grant", "Receipt", "Settings", "create_app"]
