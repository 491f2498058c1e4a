"""The machine's self-loop without JSON parsing.

Most delta frames repeat the one before but for the delta. `Shape.envelope` cuts such a frame into
literal bytes and holes. A `Splicer` then matches later frames against it and copies each delta, still
escaped, into a prepared output frame. The run of matched frames means the same as one frame that
carries all their deltas, which `fold` builds for the general path to catch up with.
"""

import os
from importlib import import_module

from streamfsm.fastpath._pure import Splicer
from streamfsm.fastpath.envelope import Shape

COMPILED = False

if os.environ.get("STREAMFSM_PURE", "0") in ("", "0"):
    try:
        Splicer = import_module(f"{__name__}._compiled").Splicer  # type: ignore[misc]
    except ImportError:  # installed without a C compiler
        pass
    else:
        COMPILED = True

__all__ = ["COMPILED", "Shape", "Splicer"]
