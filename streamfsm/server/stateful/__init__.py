"""Stored responses, compaction and the WebSocket, as a layer in front of the proxy's one request path."""

from streamfsm.server.stateful.layer import Stateful

__all__ = ["Stateful"]
