"""Web search for models whose provider has none. It does no I/O: the gateway makes the requests."""

from streamfsm.search.backends import BACKENDS, Search

__all__ = ["BACKENDS", "Search"]
