"""Runs one target under atheris: `python -m fuzz.engine TARGET CORPUS [libFuzzer options]`.

`fuzz/run` starts it, with the sanitizers. FUZZ_SEEDS may name a folder of more recordings and requests.
"""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import atheris

# The checker is the judge, and its branches should not steer the search.
with atheris.instrument_imports(include=["streamfsm"], exclude=["streamfsm.check"]):
    import streamfsm.dialects
    import streamfsm.filters
    from fuzz.targets import TARGETS

    for package in streamfsm.dialects, streamfsm.filters:  # which load their modules only when needed
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)

from fuzz.mutator import Mutator, vocabulary
from fuzz.options import OPTION_BYTES
from streamfsm.fastpath import COMPILED

PACKAGE = Path(streamfsm.__file__).parent


def main(name: str, corpus: str, *flags: str) -> None:
    if not COMPILED and name.endswith(("stream", "fast-path")):
        sys.exit("The compiled fast path is not built, so there is nothing to compare the pure one with.")
    os.environ.pop("LD_PRELOAD", None)  # or the program that puts names to a stack trace cannot start
    target = TARGETS[name]
    inputs = target.inputs()
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        Path(corpus, f"seed-{number:04}").write_bytes(data)

    words = vocabulary(path for pattern in target.sources for path in PACKAGE.glob(pattern))
    mutator = Mutator([data[OPTION_BYTES:] for data in inputs], words)
    atheris.Setup([sys.argv[0], corpus, *flags], lambda data: target.check(data), custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
