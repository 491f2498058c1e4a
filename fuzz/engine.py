"""Runs one target under atheris: `python -m fuzz.engine TARGET CORPUS [libFuzzer options]`.

`fuzz/run` starts it, with the sanitizers. FUZZ_SEEDS may name a folder of more recordings and requests.
"""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import atheris

# The checker is imported later: it is the judge, and its branches should not steer the search.
with atheris.instrument_imports(include=["streamfsm"]):
    import streamfsm.dialects
    import streamfsm.exchange
    import streamfsm.testing.recordings

    for module in pkgutil.walk_packages(streamfsm.dialects.__path__, "streamfsm.dialects."):
        import_module(module.name)

from fuzz import seeds
from fuzz.mutator import Mutator, vocabulary
from fuzz.targets import OPTION_BYTES, TARGETS
from streamfsm.dialects import DIALECTS
from streamfsm.fastpath import COMPILED

PACKAGE = Path(streamfsm.__file__).parent


def starting_inputs(target: str) -> list[tuple[int, bytes]]:
    """Each with the options that suit it."""
    dialect, _, side = target.partition("-")
    inputs = []
    for number, name in enumerate(DIALECTS):
        if dialect == name or dialect not in DIALECTS:
            found = seeds.requests(name) if side == "request" else seeds.streams(name)
            if folder := os.environ.get("FUZZ_SEEDS"):
                found += seeds.recorded(Path(folder), name, streamed=side != "request")
            if target == "fast-path":  # it learns from the first frame, so each frame takes a turn there
                frames = dict.fromkeys(frame for seed in found for frame in seed.split(b"\n\n"))
                found = [(frame + b"\n\n") * 3 for frame in frames if 0 < len(frame) < 400][:150]
            inputs += [(number, seed) for seed in found]
    if target == "framing":
        head = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nServer: a\r\n\r\n"
        inputs = [(number, seed[:400]) for number, seed in inputs]
        inputs += [(1, head + inputs[0][1]), (2, inputs[0][1].replace(b"data: ", b""))]
    return inputs


def main(target: str, corpus: str, *flags: str) -> None:
    if not COMPILED and target.endswith(("stream", "fast-path")):
        sys.exit("The compiled fast path is not built, so there is nothing to compare the pure one with.")
    os.environ.pop("LD_PRELOAD", None)  # or the program that puts names to a stack trace cannot start
    inputs = starting_inputs(target)
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, (options, seed) in enumerate(inputs):
        Path(corpus, f"seed-{number:04}").write_bytes(options.to_bytes(OPTION_BYTES, "little") + seed)

    dialect, _, side = target.partition("-")
    own = f"dialects/{dialect if dialect in DIALECTS else '*'}/*.py"
    sources = [
        path for path in PACKAGE.glob(own) if path.name.startswith(("request", "tool")) == (side == "request")
    ]
    words = vocabulary([*sources, *PACKAGE.glob("request/*.py" if side == "request" else "failure.py")])

    mutator = Mutator([seed for _, seed in inputs], words)
    atheris.Setup([sys.argv[0], corpus, *flags], lambda data: TARGETS[target](data), custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
