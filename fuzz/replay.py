"""Runs the fuzzers' kept inputs on the compiled modules, which the fuzzers themselves cannot see into.

Usage: python -m fuzz.replay [CORPUS], by default build/fuzz/corpus.
"""

import sys
from pathlib import Path

from fuzz.targets import TARGETS
from streamfsm.version import STREAM_MODULES_COMPILED


def main(corpus: str = "build/fuzz/corpus") -> None:
    if not STREAM_MODULES_COMPILED:
        sys.exit("The stream modules are not compiled: run this on a wheel, as docs/testing.md shows.")
    inputs = [(name, path) for name in TARGETS for path in sorted(Path(corpus, name).glob("*"))]
    if not inputs:
        sys.exit(f"{corpus} has no inputs: run `make fuzz SECONDS_EACH=300` first.")
    for name, path in inputs:
        try:
            TARGETS[name].check(path.read_bytes())
        except Exception as error:
            error.add_note(f"The input was {path}")
            raise
    print(f"{len(inputs)} inputs, no fault")


if __name__ == "__main__":
    main(*sys.argv[1:])
