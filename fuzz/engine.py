"""Runs one target under atheris: `python -m fuzz.engine TARGET CORPUS [libFuzzer options]`.

`fuzz/run` starts it, with the sanitizers. FUZZ_SEEDS may name a folder of more recordings and requests.
"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from types import FunctionType

import atheris

import streamfsm
from fuzz.mutator import Mutator, vocabulary
from fuzz.options import OPTION_BYTES
from fuzz.targets import TARGETS
from streamfsm.wire.fastpath import COMPILED

PACKAGE = Path(streamfsm.__file__).parent


def instrument(sources: set[Path]) -> None:
    """Only these files: the whole package takes longer to instrument than a short run takes."""
    for path in sorted(sources):
        import_module(
            ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        )
    names = set(map(str, sources))
    for function in gc.get_objects():
        if isinstance(function, FunctionType) and function.__code__.co_filename in names:
            atheris.instrument_func(function)


def main(name: str, corpus: str, *flags: str) -> None:
    if not COMPILED and name.endswith(("stream", "fast-path")):
        sys.exit("The compiled fast path is not built, so there is nothing to compare the pure one with.")
    os.environ.pop("LD_PRELOAD", None)  # or the program that puts names to a stack trace cannot start
    target = TARGETS[name]
    inputs = target.inputs()
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        Path(corpus, f"seed-{number:04}").write_bytes(data)

    sources = {path for pattern in target.sources for path in PACKAGE.glob(pattern)}
    instrument(sources)
    mutator = Mutator([data[OPTION_BYTES:] for data in inputs], vocabulary(sources))
    atheris.Setup([sys.argv[0], corpus, *flags], lambda data: target.check(data), custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
