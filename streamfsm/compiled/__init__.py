"""Imports the general path from extension modules, where the install could build them.

They are the package's own .py files, compiled by Cython. They share C layouts, so either all are used or
none is. Their names hold a checksum of the sources, so an edited file is never shadowed by an old build.
"""

import os
import sys
from binascii import crc32
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

MODULES = (
    "core.jsontext",
    "framing.sse",
    "fastpath.envelope",
    "fastpath.learning",
    "machine.answer",
    "machine.writer",
    "machine.sink",
    "machine.actions",
    "machine.response",
    "machine.call",
    "machine.attempt",
    "machine.gate",
    "machine.reader",
    "machine.logprobs",
    "filters.stage",
    "filters.think_tags",
    "filters.chain",
    "dialects.chat.chunks",
    "dialects.chat.call_fragments",
    "dialects.chat.reasoning_details",
    "dialects.chat.stream_reader",
    "dialects.responses.stream_writer",
    "request.repair",
    "dialects.chat.request_messages",
    "feeder",
    "pipeline",
)
IS_WANTED = os.environ.get("STREAMFSM_PURE", "0") in ("", "0")
_HERE = os.path.dirname(__file__)


def file_stems() -> dict[str, str]:
    """By module, the name of its extension when it is built from the sources as they are now."""
    checksum = 0
    for module in MODULES:
        with open(os.path.join(_HERE, "..", *module.split(".")) + ".py", "rb", buffering=0) as source:
            checksum = crc32(source.read(), checksum)
    return {f"streamfsm.{module}": f"{module.replace('.', '_')}_{checksum:08x}" for module in MODULES}


class _Finder:
    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._paths:
            return None
        return ModuleSpec(name, ExtensionFileLoader(name, self._paths[name]), origin=self._paths[name])


def _install() -> bool:
    try:
        files = {name: stem + EXTENSION_SUFFIXES[0] for name, stem in file_stems().items()}
        if not set(files.values()) <= set(os.listdir(_HERE)):
            return False
    except OSError:  # a zipped or frozen package
        return False
    sys.meta_path.insert(0, _Finder({name: os.path.join(_HERE, file) for name, file in files.items()}))
    return True


IS_IN_USE = IS_WANTED and __name__ == "streamfsm.compiled" and _install()
