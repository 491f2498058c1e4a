"""Breaks the machine on purpose, one way at a time, and demands that the stream tests notice.

Usage: python -m fuzz.mutate [WORD...], where a WORD picks the breaks whose names hold it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

# By file in streamfsm/machine/: what goes wrong, the text to find, and what to put in its place.
BREAKS = {
    "table.py": [
        (
            "a cut releases calls",
            "STOP_SHORT: ((Do.conclude,),",
            "STOP_SHORT: ((Do.release_calls, Do.conclude),",
        ),
        ("a failure releases calls", "FAIL: ((Do.conclude,),", "FAIL: ((Do.release_calls, Do.conclude),"),
        ("a failure closes the open message", "FAIL: ((Do.conclude,),", "FAIL: ((*close, Do.conclude),"),
        ("a finish keeps its calls", "*close, Do.release_calls,", "*close,"),
        ("calls leave before the message closes", "*close, Do.release_calls,", "Do.release_calls, *close,"),
        ("text after a call closes it", "CALLING: _leaving()", "CALLING: _leaving(Do.close)"),
        ("text leaves reasoning open", "*close, Do.open_text,", "Do.open_text,"),
        (
            "a cut message closes as completed",
            "(Do.close_incomplete, Do.conclude)",
            "(Do.close, Do.conclude)",
        ),
        ("an old finish vouches for a new call", "Do.withdraw_finish, Do.open_call", "Do.open_call"),
        ("an old finish vouches for more arguments", "Do.withdraw_finish, Do.follow_call", "Do.follow_call"),
        (
            "an old finish vouches for arguments amid text",
            "Do.withdraw_finish, Do.append_arguments)",
            "Do.append_arguments,)",
        ),
        ("the stream never starts", "(Do.start, *actions)", "actions"),
        ("a keepalive follows the ending", "Input, ((), ended)", "Input, ((Do.keepalive,), ended)"),
    ],
    "actions.py": [
        ("a later stop undoes a length", "if self.answer.stop in (None, CLEAN):", "if True:"),
        ("arguments go to the latest call", "call.content += data", "self.current.content += data"),
        ("empty arguments stay empty", "if not call.content.strip():", "if False:"),
        ("a call id is used twice", "while call.call_id in answer.calls or", "while"),
        ("a cut call is listed as completed", 'item.status = "incomplete"', 'item.status = "completed"'),
        (
            "later usage erases the input count",
            "usage.input_tokens or last.input_tokens",
            "usage.input_tokens",
        ),
    ],
    "endings.py": [
        ("a cut counts as a finish", "ending.cause is not Cause.DONE:", "ending.cause is Cause.BROKE:"),
        ("a reset counts as a finish", "ending.cause is not Cause.DONE:", "ending.cause is Cause.EOF:"),
        ("the token cap counts as a finish", "_stopped_early, _finished,", "_finished, _stopped_early,"),
        ("a reset undoes a finish", "_finished, _broke)", "_broke, _finished)"),
        ("a reset counts as a cut", "_finished, _broke)", "_finished)"),
        ("another dialect's stream passes", "(_foreign, _stopped_early,", "(_stopped_early,"),
        (
            "a nameless call counts as an answer",
            "if answer.nameless_calls and not answer.calls:",
            "if False:",
        ),
        ("an unclosed custom input is released", "and unwrap(call.text) is None:", "and False:"),
        ("an empty cut is only incomplete", "if answer.has_substance() and not", "if not"),
        ("truncation='failed' is ignored", " and not ending.truncation_fails", ""),
    ],
}


def broken(source: str, old: str, new: str) -> str | None:
    """None unless `old` is there exactly once. The table's alignment does not count."""
    text, count = re.subn(re.escape(old).replace(r"\ ", " +"), lambda _: new, source)
    return text if count == 1 else None


def run_tests(copy: Path) -> subprocess.CompletedProcess[str]:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/stream",
        "-x",
        "-q",
        "--tb=no",
        "-p",
        "no:cacheprovider",
    ]
    # Bytecode is checked by size and by time to the second, so the next break could be run as the last.
    for cached in (copy / "streamfsm" / "machine").glob("__pycache__/*"):
        cached.unlink()
    environment = os.environ | {"PYTHONPATH": str(copy)}
    return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)


def verdict(copy: Path, path: Path, old: str, new: str) -> str:
    source = path.read_text(encoding="utf-8")
    if (text := broken(source, old, new)) is None:
        return "NO LONGER APPLIES"
    path.write_text(text, encoding="utf-8")
    result = run_tests(copy)
    path.write_text(source, encoding="utf-8")
    if failed := re.search(r"^FAILED tests/stream/([\w.:]+)", result.stdout, re.MULTILINE):
        return f"caught by {failed[1]}"
    return "SURVIVED" if result.returncode == 0 else "NO TEST RAN TO A FAILURE"


def main(words: list[str]) -> int:
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "project")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        if (intact := run_tests(copy)).returncode:
            sys.exit(f"The tests fail before anything is broken:\n{intact.stdout}{intact.stderr}")
        for file, breaks in BREAKS.items():
            for name, old, new in breaks:
                if not words or any(word in name for word in words):
                    verdicts.append(verdict(copy, copy / "streamfsm" / "machine" / file, old, new))
                    print(f"{name:48}{verdicts[-1]}", flush=True)
    caught = sum(said.startswith("caught") for said in verdicts)
    print(f"{caught} of {len(verdicts)} breaks caught")
    return 0 if 0 < caught == len(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
