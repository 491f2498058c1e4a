"""The Attempt machine's table: how far one upstream answer has come, and its verdict when it stops.

A finish reason is not the end, since usage and even text follow it. It vouches only for the calls before
it, so a later fragment takes it back. Nothing takes back a cap, a filter or an unknown reason.
"""

from enum import StrEnum, auto


class Phase(StrEnum):
    SILENT = auto()
    FOREIGN = auto()  # has sent only events that are not of its dialect
    OPENED = auto()  # has begun, with no output yet
    RUNNING = auto()
    RESTARTED = auto()  # has begun again, and that try has made no call and not finished
    FINISHED = auto()
    UNSURE = auto()  # finished for a reason on no list
    SHORT = auto()  # stopped by a cap, a filter or a pause


class Signal(StrEnum):
    STRANGER = auto()  # an unknown event
    BEGIN = auto()  # any event that names the model
    ANNOUNCE = auto()  # the event that an answer has only one of, first
    OUTPUT = auto()  # anything but a call
    FRAGMENT = auto()  # of a call
    RESTART = auto()
    FINISH = auto()
    FINISH_UNKNOWN = auto()
    FINISH_SHORT = auto()


class Cause(StrEnum):
    MARKER = auto()  # the dialect's end marker
    EOF = auto()
    BREAK = auto()  # of the transport
    ERROR = auto()  # the upstream's own, or input that cannot be read or is past a limit


class Verdict(StrEnum):
    CLEAN = auto()
    BARE_MARKER = auto()  # gateways add one to cut streams
    UNKNOWN_REASON = auto()
    SHORT = auto()
    CUT = auto()
    FOREIGN = auto()
    FAILED = auto()


_P, _I, _V = Phase, Signal, Verdict
_FINISHES = {_I.FINISH: _P.FINISHED, _I.FINISH_UNKNOWN: _P.UNSURE, _I.FINISH_SHORT: _P.SHORT}
_UNDER_WAY = _FINISHES | {_I.FRAGMENT: _P.RUNNING}
_BEFORE = _UNDER_WAY | {_I.BEGIN: _P.OPENED, _I.ANNOUNCE: _P.OPENED, _I.OUTPUT: _P.RUNNING}
_AGAIN = {_I.ANNOUNCE: _P.RESTARTED, _I.RESTART: _P.RESTARTED}

_MOVES = {
    _P.SILENT:    _BEFORE | {_I.STRANGER: _P.FOREIGN},
    _P.FOREIGN:   _BEFORE,
    _P.OPENED:    _BEFORE,
    _P.RUNNING:   _UNDER_WAY | _AGAIN,
    _P.RESTARTED: _UNDER_WAY,
    _P.FINISHED:  _UNDER_WAY | _AGAIN,
    _P.UNSURE:    {_I.FINISH_SHORT: _P.SHORT} | _AGAIN,
    _P.SHORT:     _AGAIN,
}  # fmt: skip

# A signal that a phase does not list leaves it as it is.
PHASE_TRANSITIONS = {
    phase: {signal: moves.get(signal, phase) for signal in Signal} for phase, moves in _MOVES.items()
}


def _verdicts(marker: Verdict, eof: Verdict, broke: Verdict) -> dict[Cause, Verdict]:
    return {Cause.MARKER: marker, Cause.EOF: eof, Cause.BREAK: broke, Cause.ERROR: _V.FAILED}


VERDICTS = {
    #                       end marker         end of the body    a break
    _P.SILENT:    _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.FOREIGN:   _verdicts(_V.FOREIGN,        _V.FOREIGN,        _V.FOREIGN),
    _P.OPENED:    _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.RUNNING:   _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.RESTARTED: _verdicts(_V.CUT,            _V.CUT,            _V.FAILED),
    _P.FINISHED:  _verdicts(_V.CLEAN,          _V.CLEAN,          _V.CLEAN),
    _P.UNSURE:    _verdicts(_V.UNKNOWN_REASON, _V.UNKNOWN_REASON, _V.UNKNOWN_REASON),
    _P.SHORT:     _verdicts(_V.SHORT,          _V.SHORT,          _V.SHORT),
}  # fmt: skip
