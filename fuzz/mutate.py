"""Breaks the machines, the gate, recovery and the prefix cache, one way at a time. Tests must notice.

Usage: python -m fuzz.mutate [WORD...], where a WORD picks the breaks whose names or files hold it.
"""

import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from fuzz.breaks import BREAKS

ROOT = Path(__file__).parents[1]
_LOG = "tests.log"
_SLOW_TO_IMPORT = ["anthropic", "google.genai", "hypothesis.strategies", "openai.resources.responses"]

# The suites run in turn until one fails, so the quick ones come first.
_ALL = [*(f"tests/{name}" for name in ("machine", "dialects", "filters", "translator")), "tests/recovery"]
_STREAM = [
    [f"tests/machine/test_{name}.py" for name in ("endings", "evidence")],
    [f"tests/dialects/test_{name}.py" for name in ("call_assembly", "responses_reader")],
    ["tests/recovery/test_joining.py", "tests/request/test_intent.py"],
    ["tests/machine/test_gate.py", "tests/filters/test_filters.py", "tests/translator/test_choices.py"],
    _ALL,
]
_RECOVERY = [[f"tests/recovery/test_{name}.py" for name in ("joining", "last_attempt", "policy")], _ALL[::-1]]
_SUITES = {
    ("recovery", "filters/joining"): _RECOVERY,
    ("prefix_cache", "request/", "dialects/chat/request"): [["tests/prefix_cache"]],
}


def broken(source: str, old: str, new: str) -> str | None:
    """None unless `old` is there exactly once. The table's alignment does not count."""
    text, count = re.subn(re.escape(old).replace(r"\ ", " +"), lambda _: new, source)
    return text if count == 1 else None


def run_suites(copy: Path, suites: list[list[str]]) -> None:
    """In a process of its own, which has not yet imported the package."""
    os.chdir(copy)
    os.environ |= {"PYTHONPATH": str(copy), "STREAMFSM_CORPUS": ""}
    sys.path.insert(0, str(copy))
    options = ["-x", "-q", "--tb=no", "--hypothesis-profile=unshrunk", "-p", "no:cacheprovider"]
    with open(_LOG, "w") as log, redirect_stdout(log):
        sys.exit(any(pytest.main([*suite, *options]) for suite in suites))


def first_failure(copy: Path, suites: list[list[str]]) -> str | None:
    process = multiprocessing.get_context("fork").Process(target=run_suites, args=(copy, suites))
    process.start()
    process.join()
    said = (copy / _LOG).read_text()
    if failed := re.search(r"^FAILED tests/([\w/.:]+)", said, re.MULTILINE):
        return failed[1]
    if process.exitcode:
        sys.exit(f"The tests did not run:\n{said}")
    return None


def rewrite(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")
    # Bytecode is checked by size and by time to the second, so the next break could be run as the last.
    Path(cache_from_source(str(path))).unlink(missing_ok=True)


def verdict(copy: Path, file: str, old: str, new: str) -> str:
    path = copy / "streamfsm" / file
    source = path.read_text(encoding="utf-8")
    if (text := broken(source, old, new)) is None:
        return "NO LONGER APPLIES"
    rewrite(path, text)
    suites = (suites for starts, suites in _SUITES.items() if file.startswith(starts))
    failed = first_failure(copy, next(suites, _STREAM))
    rewrite(path, source)
    return f"caught by {failed}" if failed else "SURVIVED"


def main(words: list[str]) -> int:
    for name in _SLOW_TO_IMPORT:  # once, and not for each break
        import_module(name)
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "project")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.so"))
        if failed := first_failure(copy, [[*_ALL, "tests/prefix_cache"]]):
            sys.exit(f"{failed} fails before anything is broken")
        for file, breaks in BREAKS.items():
            for name, old, new in breaks:
                if not words or any(word in f"{file} {name}" for word in words):
                    verdicts.append(verdict(copy, file, old, new))
                    print(f"{name:48}{verdicts[-1]}", flush=True)
    caught = sum(said.startswith("caught") for said in verdicts)
    print(f"{caught} of {len(verdicts)} breaks caught")
    return 0 if 0 < caught == len(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
