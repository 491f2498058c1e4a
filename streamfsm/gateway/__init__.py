"""The third level: one HTTP call, with no I/O.

A `Gateway` opens a `Relay` for each call. The relay gives these commands, and a driver carries them out.
"""

from streamfsm.gateway.commands import Done, Head, Post, Release, Run
from streamfsm.gateway.receipt import Receipt
from streamfsm.gateway.relay import Relay

__all__ = ["Done", "Head", "Post", "Receipt", "Relay", "Release", "Run"]
