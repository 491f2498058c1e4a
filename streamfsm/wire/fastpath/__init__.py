"""The machine's self-loop without JSON parsing.

Most delta frames repeat the one before but for the delta. `Shape.envelope` cuts such a frame into
literal bytes and holes. A `Splicer` then matches later frames against it and copies each delta, still
escaped, into a prepared output frame. The run of matched frames means the same as one frame that
carries all their deltas, which `fold` builds for the general path to catch up with.

A `Template` is bytes for a writer to fill with `%`, which is quicker where it is compiled.
"""

import os
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from streamfsm.wire.fastpath.envelope import Shape

COMPILED = False

if os.environ.get("STREAMFSM_PURE", "0") in ("", "0") and not TYPE_CHECKING:
    with suppress(ImportError):  # The package was installed without a C compiler.
        _module = import_module(f"{__name__}._compiled")
        Splicer, Template, frame_end = _module.Splicer, _module.Template, _module.frame_end
        COMPILED = True
if TYPE_CHECKING or not COMPILED:
    from streamfsm.wire.fastpath._pure import Splicer, frame_end

    Template = bytes

__all__ = ["COMPILED", "Shape", "Splicer", "Template", "frame_end"]
