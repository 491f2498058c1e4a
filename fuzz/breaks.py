"""One-line faults, by file: what goes wrong, the text to find, and what to put in its place."""
# ruff: noqa: E501  (one break a line)

BREAKS = {
    "machine/table.py": [
        ("a failure closes the open message", "FAIL: ((Do.conclude,),", "FAIL: ((*close, Do.conclude),"),
        ("a finish keeps its calls", "*close, Do.release_calls,", "*close,"),
        ("calls leave before the message closes", "*close, Do.release_calls,", "Do.release_calls, *close,"),
        ("text leaves reasoning open", "*close, Do.open_text,", "Do.open_text,"),
        ("a cut message closes as completed", "(Do.close_incomplete, Do.conclude)", "(Do.close, Do.conclude)"),
        ("the stream never starts", "(Do.start, *actions)", "actions"),
    ],
    "machine/actions.py": [
        ("a call id is used twice", "while call.call_id in answer.calls or", "while"),
        ("a held call loses its arguments", "if not call.live and len(call.content) > call.sent:", "if False:"),
    ],
    "machine/response.py": [
        ("held calls are streamed", "holds_calls or writer.holds_calls", "writer.holds_calls"),
    ],
    "machine/phases.py": [
        ("an old finish vouches for a new fragment", "FINISHED: _UNDER_WAY |", "FINISHED: _FINISHES |"),
        ("a later stop undoes the cap", "SHORT: _AGAIN,", "SHORT: _FINISHES | _AGAIN,"),
        ("a later stop undoes an unknown reason", "UNSURE: {_I.FINISH_SHORT: _P.SHORT}", "UNSURE: _FINISHES"),
        ("a restart goes unnoticed", "RUNNING: _UNDER_WAY | _AGAIN,", "RUNNING: _UNDER_WAY,"),
        ("a cut counts as a finish", "RUNNING: _verdicts(_V.BARE_MARKER, _V.CUT,", "RUNNING: _verdicts(_V.BARE_MARKER, _V.CLEAN,"),
        ("an end marker counts as a finish", "RUNNING: _verdicts(_V.BARE_MARKER,", "RUNNING: _verdicts(_V.CLEAN,"),
        ("an end marker ends a restart well", "RESTARTED: _verdicts(_V.CUT,", "RESTARTED: _verdicts(_V.CLEAN,"),
        ("a reset undoes a finish", "_V.CLEAN, _V.CLEAN, _V.CLEAN", "_V.CLEAN, _V.CLEAN, _V.FAILED"),
        ("an error counts as an end of the body", "Cause.ERROR: _V.FAILED", "Cause.ERROR: eof"),
        ("another dialect's stream passes", "{_I.STRANGER: _P.FOREIGN}", "{}"),
    ],
    "machine/attempt.py": [
        ("a restart keeps the earlier calls", "if after is _RESTARTED:", "if False:"),
        ("later usage erases the input count", "usage.input_tokens or last.input_tokens", "usage.input_tokens"),
        ("a closing event may contradict the deltas", "if not self.agrees(call, text):", "if False:"),
    ],
    "machine/gate.py": [
        ("the token cap counts as a finish", "dict.fromkeys(Cargo, Ending.SHORT)", "dict.fromkeys(Cargo, _OK)"),
        ("an unknown reason vouches for calls", "Ending.BAD_CALL, Ending.UNVOUCHED", "Ending.BAD_CALL, Ending.COMPLETED"),
        ("an end marker vouches for half a call", "_EMPTY, _LOST, _OK, _LOST,", "_EMPTY, _LOST, _OK, _OK,"),
        ("a whole call survives a cut", "_EMPTY, _LOST, _EMPTY, _LOST, _LOST,", "_EMPTY, _LOST, _EMPTY, _LOST, _OK,"),
        ("an empty cut is only incomplete", "_row(_EMPTY,", "_row(_LOST,"),
        ("a nameless call counts as an answer", "_row(_OK, _OK, _BAD,", "_row(_OK, _OK, _OK,"),
        ("a call that was never closed is whole", "CallState.OPEN: Cargo.UNFINISHED", "CallState.OPEN: Cargo.NOTHING"),
        ("a call that broke off is overlooked", "BROKEN_OFF: Cargo.UNFINISHED", "BROKEN_OFF: Cargo.NOTHING"),
        ("a whole call hides a half one", "Cargo.ROUGH, Cargo.WHOLE", "Cargo.WHOLE, Cargo.ROUGH"),
        ("an unclosed custom input is released", "and unwrap(item.text) is None:", "and False:"),
        ("an unknown reason vouches for a text call", " or attempt.verdict is _UNKNOWN_REASON", ""),
        ("a veto is ignored", "if not review(call.item):", "if not review(call.item) and False:"),
        ("truncation='failed' is ignored", " and not truncation_fails", ""),
    ],
    "pipeline.py": [
        ("a reviewed call is streamed", "if self._reviews or recover", "if recover"),
        ("a recovering answer streams its calls", " or recover is not None", ""),
        ("an abort counts as a reset", "self._attempt.stop(Cause.ERROR, failure)", "self._attempt.stop(Cause.BREAK, failure)"),
    ],
    "filters/repeats.py": [
        ("a repeat is sent twice", "new = overlap.feed(text)", "overlap.feed(text)"),
        ("a stray answer passes for an exact repeat", "if self._exact:", "if False:"),
        ("white space at the join is doubled", "return text[again:]", "return text"),
    ],
    "recovery/policy.py": [
        ("a refusal for good is retried", "Trouble.REFUSED: Remedy(times=0)", "Trouble.REFUSED: Remedy()"),
        ("an empty answer is retried for ever", "Trouble.EMPTY: Remedy(times=1)", "Trouble.EMPTY: Remedy()"),
        ("a bad key is tried again", ", comes_back=False", ""),
        ("the token cap is retried", "if outcome.reason == TRUNCATED:", 'if outcome.status == "incomplete":'),
        ("Retry-After is ignored", "if asked_pause is not None:", "if False:"),
        ("the deadline is ignored", " if turn[1] <= self._deadline", " if turn[1] < math.inf"),
    ],
    "recovery/series.py": [
        ("a continuation forgets what was said", "self._said = ended.said", "pass"),
        ("there is one attempt too many", "len(self.tried) + 1 < self._attempts", "len(self.tried) < self._attempts"),
        ("the last attempt streams its calls", "elif self._attempts > 1 or not", "elif not"),
        ("structured output may stray", 'exact=how == "repeat"', "exact=False"),
    ],
}  # fmt: skip
