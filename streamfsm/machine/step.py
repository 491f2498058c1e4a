"""One transition, as a trace reports it."""

from typing import Any, NamedTuple

from streamfsm.machine.table import Input, State


class Step(NamedTuple):
    before: State
    input: Input
    value: Any
    after: State
    frames: bytes
