"""The gate's table: from an attempt's verdict and what it holds, to how the response ends."""

from enum import StrEnum, auto

from streamfsm.machine.phases import Verdict


class Content(StrEnum):
    """What an answer holds, by its worst call."""

    NOTHING = auto()
    TEXT = auto()  # Text, a refusal or reasoning, and no call.
    UNNAMED_CALL = auto()  # Only calls that never got a name.
    UNNAMED_CALL_AND_TEXT = auto()
    RULED_OUT_CALL = auto()  # Only calls to tools that the request's tool choice rules out.
    VALID_ARGUMENTS = auto()  # Every call's arguments are a whole JSON object.
    INVALID_ARGUMENTS = auto()  # Some are empty, free text or closed but invalid, or a call has no name.
    OPEN_ARGUMENTS = auto()  # Some are unclosed JSON, or a custom tool's input cannot be unwrapped.
    UNFINISHED_CALL = auto()  # A call that its own dialect shows to be unfinished.
    BREACH = auto()  # Strict output, or a strict tool's arguments, do not keep their schema.


class Ending(StrEnum):
    """How a response ends. Only COMPLETED releases calls."""

    COMPLETED = auto()
    SHORT = auto()
    UNKNOWN_FINISH = auto()
    CUT = auto()
    CUT_EMPTY = auto()
    BAD_CALL = auto()
    AS_BEFORE = auto()  # This attempt adds nothing, so the ending of the one before it stands.
    WRONG_DIALECT = auto()
    FAILED = auto()


def _row(*endings: Ending) -> dict[Content, Ending]:
    return dict(zip(Content, endings, strict=True))


_OK, _BAD, _ODD = Ending.COMPLETED, Ending.BAD_CALL, Ending.UNKNOWN_FINISH
_CUT, _EMPTY = Ending.CUT, Ending.CUT_EMPTY

GATE = {
    #                                         unnamed call  ruled  arguments            call is
    #                            nothing text alone   +text out    valid invalid open   unfinished breach
    Verdict.CLEAN:          _row(_OK,    _OK,  _BAD,   _BAD, _BAD,  _OK,  _OK,    _BAD,  _CUT,      _BAD),
    Verdict.CALLS_DUE:      _row(_BAD,   _BAD, _BAD,   _BAD, _BAD,  _OK,  _OK,    _BAD,  _CUT,      _BAD),
    Verdict.BARE_MARKER:    _row(_OK,    _OK,  _EMPTY, _CUT, _BAD,  _OK,  _CUT,   _CUT,  _CUT,      _BAD),
    Verdict.UNKNOWN_REASON: _row(_OK,    _OK,  _ODD,   _ODD, _ODD,  _ODD, _ODD,   _ODD,  _ODD,      _BAD),
    Verdict.CUT:            _row(_EMPTY, _CUT, _EMPTY, _CUT, _CUT,  _CUT, _CUT,   _CUT,  _CUT,      _CUT),
    Verdict.SHORT:          dict.fromkeys(Content, Ending.SHORT),
    Verdict.MISMATCH:       dict.fromkeys(Content, Ending.AS_BEFORE),
    Verdict.WRONG_DIALECT:  dict.fromkeys(Content, Ending.WRONG_DIALECT),
    Verdict.FAILED:         dict.fromkeys(Content, Ending.FAILED),
}  # fmt: skip
