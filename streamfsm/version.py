"""The package's version, and which of its parts are compiled."""

from streamfsm.translator import pipeline
from streamfsm.wire import fastpath

__version__ = "0.3.0"

STREAM_MODULES_COMPILED = not pipeline.__file__.endswith((".py", ".pyc"))


def describe_build() -> str:
    kinds = {True: "compiled", False: "pure Python"}
    splicer, modules = kinds[fastpath.COMPILED], kinds[STREAM_MODULES_COMPILED]
    return f"{__version__} ({splicer} fast path, {modules} stream modules)"
