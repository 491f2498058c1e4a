"""A kit for testing any proxy or client: a fake provider, strict endpoints' rules, and streams to play.

It needs no extra. The public API is what `__all__` lists.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "FakeProvider": "provider",
    "Finding": "probe",
    "ProxyNotReady": "probe",
    "Received": "provider",
    "RecordingError": "recordings",
    "Rejected": "strict",
    "Replay": "answers",
    "Script": "answers",
    "check_proxy": "probe",
    "check_request": "strict",
    "replay": "provider",
}

if TYPE_CHECKING:
    from streamfsm.testing.answers import Replay, Script
    from streamfsm.testing.probe import Finding, ProxyNotReady, check_proxy
    from streamfsm.testing.provider import FakeProvider, Received, replay
    from streamfsm.testing.recordings import RecordingError
    from streamfsm.testing.strict import Rejected, check_request
else:

    def __getattr__(name):
        """Each part loads on first use, so that reading a recording does not load a server."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)


__all__ = [
    "FakeProvider",
    "Finding",
    "ProxyNotReady",
    "Received",
    "RecordingError",
    "Rejected",
    "Replay",
    "Script",
    "check_proxy",
    "check_request",
    "replay",
]
