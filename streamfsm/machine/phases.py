"""The Attempt machine's tables: how far one upstream answer has come, and its verdict when it stops.

A finish reason is not the end, since usage and even output may follow it. It speaks only for what came
before it, so further output takes it back. Nothing but a restart takes back a cap, a filter or an unknown
reason.

Readers send most signals. The gate sends the last three, when the attempt has stopped. They are evidence
from the answer itself, and they overrule an upstream that claims a clean end.
"""

from enum import StrEnum, auto


class Phase(StrEnum):
    """How far an attempt has come."""

    NEW = auto()
    WRONG_DIALECT = auto()  # It has sent only events that are not of its dialect.
    OPENED = auto()  # It has begun, with no output yet.
    RUNNING = auto()
    RESTARTED = auto()  # It has begun again, and that try has made no call and has not finished.
    FINISHED = auto()
    CALLS_DUE = auto()  # Its finish reason says that it made calls, and none had come.
    RESUMED = auto()  # Output came after a finish reason.
    FINISHED_AGAIN = auto()  # Some gateways say "stop" after every chunk, so only the end marker counts now.
    UNKNOWN_FINISH = auto()  # It finished for a reason that is on no list.
    SHORT = auto()  # A cap, a filter or a pause stopped it.
    TRUNCATED = auto()  # It is known to be cut, whatever ends it.
    STOP_MATCHED = auto()  # Its text has reached a stop sequence, so the rest is of no account.


class Signal(StrEnum):
    """What an attempt is told."""

    UNKNOWN_EVENT = auto()
    BEGIN = auto()  # Any event that names the model.
    ANNOUNCE = auto()  # The opening event, of which an answer has only one.
    OUTPUT = auto()  # Provider state, or what a hosted tool did.
    DELTA = auto()  # Of reasoning, text or a refusal.
    FRAGMENT = auto()  # Of a call.
    RESTART = auto()
    STOP_SEQUENCE = auto()  # One that the upstream could not be given has appeared in the text.
    FINISH = auto()
    FINISH_LAST = auto()  # A finish reason in a dialect that has no end marker to wait for.
    FINISH_WITHOUT_CALLS = auto()  # A reason such as "tool_calls", before any call.
    FINISH_UNKNOWN = auto()
    FINISH_SHORT = auto()
    FINISH_TRUNCATED = auto()  # The upstream, maybe another translator, says that the answer was cut.
    CALL_AT_CAP = auto()  # The answer has calls, and its output tokens are at the cap.
    LEFT_OPEN = auto()  # It stops inside reasoning, a block, a call's markup or requested JSON.
    FINISH_MISSING = auto()  # It has no finish reason, and this provider always gives one.


class Cause(StrEnum):
    """Why nothing more of an attempt is read."""

    MARKER = auto()  # The dialect's end marker came.
    EOF = auto()
    BREAK = auto()  # The transport broke.
    ERROR = auto()  # The upstream sent an error, or input that is unreadable or past a limit.
    MISMATCH = auto()  # It does not go on from what an earlier attempt has sent to the client.


class Verdict(StrEnum):
    """What a stopped attempt's phase and cause say of it, before the gate looks at what it holds."""

    CLEAN = auto()
    CALLS_DUE = auto()
    BARE_MARKER = auto()  # An end marker with no finish reason. Gateways add one to cut streams.
    UNKNOWN_REASON = auto()
    SHORT = auto()
    CUT = auto()
    MISMATCH = auto()
    WRONG_DIALECT = auto()
    FAILED = auto()


_P, _I, _V = Phase, Signal, Verdict
_CAPPED = {_I.FINISH_SHORT: _P.SHORT, _I.CALL_AT_CAP: _P.SHORT, _I.FINISH_TRUNCATED: _P.TRUNCATED}
_ENDING = _CAPPED | {_I.FINISH_UNKNOWN: _P.UNKNOWN_FINISH, _I.STOP_SEQUENCE: _P.STOP_MATCHED}
_FINISHES = _ENDING | {
    _I.FINISH: _P.FINISHED,
    _I.FINISH_LAST: _P.FINISHED,
    _I.FINISH_WITHOUT_CALLS: _P.CALLS_DUE,
}
_UNFINISHED = _FINISHES | {_I.LEFT_OPEN: _P.TRUNCATED, _I.FINISH_MISSING: _P.TRUNCATED}
_STARTING = _UNFINISHED | {
    _I.BEGIN: _P.OPENED,
    _I.ANNOUNCE: _P.OPENED,
    _I.OUTPUT: _P.RUNNING,
    _I.DELTA: _P.RUNNING,
    _I.FRAGMENT: _P.RUNNING,
}
_AGAIN = {_I.ANNOUNCE: _P.RESTARTED, _I.RESTART: _P.RESTARTED}
_AFTER_FINISH = _ENDING | _AGAIN | {
    _I.DELTA: _P.RESUMED,
    _I.FRAGMENT: _P.RESUMED,
    _I.FINISH_WITHOUT_CALLS: _P.CALLS_DUE,
}  # fmt: skip

_MOVES = {
    _P.NEW:            _STARTING | {_I.UNKNOWN_EVENT: _P.WRONG_DIALECT},
    _P.WRONG_DIALECT:  _STARTING,
    _P.OPENED:         _STARTING,
    _P.RUNNING:        _UNFINISHED | _AGAIN,
    _P.RESTARTED:      _UNFINISHED | {_I.FRAGMENT: _P.RUNNING},
    _P.FINISHED:       _AFTER_FINISH,
    _P.CALLS_DUE:      _ENDING | _AGAIN | {_I.FRAGMENT: _P.RESUMED},
    _P.RESUMED:        _UNFINISHED | _AGAIN | {_I.FINISH: _P.FINISHED_AGAIN},
    _P.FINISHED_AGAIN: _AFTER_FINISH,
    _P.UNKNOWN_FINISH: _CAPPED | _AGAIN,
    _P.SHORT:          _AGAIN | {_I.STOP_SEQUENCE: _P.STOP_MATCHED},
    _P.TRUNCATED:      _AGAIN,
    _P.STOP_MATCHED:   {},
}  # fmt: skip

# A signal that a phase does not list leaves it as it is.
PHASE_TRANSITIONS = {
    phase: {signal: moves.get(signal, phase) for signal in Signal} for phase, moves in _MOVES.items()
}


def _verdicts(marker: Verdict, eof: Verdict, broke: Verdict) -> dict[Cause, Verdict]:
    by_cause = {Cause.MARKER: marker, Cause.EOF: eof, Cause.BREAK: broke}
    return by_cause | {Cause.ERROR: _V.FAILED, Cause.MISMATCH: _V.MISMATCH}


VERDICTS = {
    #                            end marker         end of the body    a break
    _P.NEW:            _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.WRONG_DIALECT:  _verdicts(_V.WRONG_DIALECT,  _V.WRONG_DIALECT,  _V.WRONG_DIALECT),
    _P.OPENED:         _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.RUNNING:        _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.RESTARTED:      _verdicts(_V.CUT,            _V.CUT,            _V.FAILED),
    _P.FINISHED:       _verdicts(_V.CLEAN,          _V.CLEAN,          _V.CLEAN),
    _P.CALLS_DUE:      _verdicts(_V.CALLS_DUE,      _V.CALLS_DUE,      _V.CALLS_DUE),
    _P.RESUMED:        _verdicts(_V.BARE_MARKER,    _V.CUT,            _V.FAILED),
    _P.FINISHED_AGAIN: _verdicts(_V.CLEAN,          _V.CUT,            _V.FAILED),
    _P.UNKNOWN_FINISH: _verdicts(_V.UNKNOWN_REASON, _V.UNKNOWN_REASON, _V.UNKNOWN_REASON),
    _P.SHORT:          _verdicts(_V.SHORT,          _V.SHORT,          _V.SHORT),
    _P.TRUNCATED:      _verdicts(_V.CUT,            _V.CUT,            _V.CUT),
    _P.STOP_MATCHED:   _verdicts(_V.CLEAN,          _V.CLEAN,          _V.CLEAN),
}  # fmt: skip
