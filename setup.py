"""Builds the extension modules: the splicer, and in a wheel the stream modules too.

With no C compiler, on a free-threaded Python or with STREAMFSM_PURE=1, the package is pure Python.
"""

import contextlib
import os
import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

SPLICER = Extension(
    "streamfsm.wire.fastpath._compiled",
    ["streamfsm/wire/fastpath/_compiled.pyx"],
    depends=["streamfsm/wire/fastpath/_template.pxi"],
)
# These share C layouts, so a wheel has all of them or none. A base class comes before its subclasses.
STREAM_MODULES = [
    "streamfsm.core.jsontext",
    "streamfsm.wire.sse",
    "streamfsm.wire.fastpath.envelope",
    "streamfsm.wire.fastpath.learning",
    "streamfsm.machine.output",
    "streamfsm.machine.writer",
    "streamfsm.machine.sink",
    "streamfsm.machine.actions",
    "streamfsm.machine.response",
    "streamfsm.machine.call",
    "streamfsm.machine.attempt",
    "streamfsm.machine.gate",
    "streamfsm.machine.reader",
    "streamfsm.machine.logprobs",
    "streamfsm.filters.stage",
    "streamfsm.filters.think_tags",
    "streamfsm.filters.chain",
    "streamfsm.dialects.chat.chunks",
    "streamfsm.dialects.chat.call_fragments",
    "streamfsm.dialects.chat.reasoning_details",
    "streamfsm.dialects.chat.stream_reader",
    "streamfsm.dialects.responses.stream_writer",
    "streamfsm.translator.event_decoder",
    "streamfsm.translator.pipeline",
    # The rest of a chunk's way through the proxy.
    "streamfsm.gateway.relay",
    "streamfsm.server.http_client.tls",
    "streamfsm.server.http_client.connection",
    "streamfsm.server.sender",
    "streamfsm.server.run.socket_sender",
    "streamfsm.server.driver",
    # What most requests go through.
    "streamfsm.request.names",
    "streamfsm.request.repair",
    "streamfsm.request.size",
    "streamfsm.dialects.conversion",
    "streamfsm.dialects.anthropic.request_reader",
    "streamfsm.dialects.chat.request_messages",
    "streamfsm.dialects.chat.request_writer",
    "streamfsm.dialects.responses.request_reader",
]
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "infer_types": True,
    # Plain C methods are quicker to call and to import, and still have signatures.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
# Newer compilers treat incompatible pointers as an error, so the last flag makes older ones agree.
FLAGS = ["-O2", "-g0", "-fno-plt", "-Wno-array-bounds", "-Werror=incompatible-pointer-types"]

# The compiled code relies on the global interpreter lock.
IS_PURE = os.environ.get("STREAMFSM_PURE", "0") not in ("", "0") or sysconfig.get_config_var(
    "Py_GIL_DISABLED"
)


def source_of(module):
    return Path(*module.split(".")).with_suffix(".py")


class BuildExtensions(build_ext):
    def run(self):
        # An extension module is imported in preference to its source, so a stale one must not survive.
        for old in Path(self.build_lib).rglob("*" + sysconfig.get_config_var("EXT_SUFFIX")):
            old.unlink()
        if self.editable_mode or self.inplace:
            del self.extensions[1:]
        super().run()

    def build_extensions(self):
        self.parallel = self.parallel or os.cpu_count()
        with tempfile.TemporaryDirectory() as work:
            if not self.has_compiler(work):
                self.warn("no working C compiler was found, so streamfsm is installed as pure Python")
                self.extensions.clear()
            if len(self.extensions) > 1:
                self.translate(work, self.extensions[1:])
            super().build_extensions()

    def has_compiler(self, work):
        """Whether there is a compiler, and Python's headers for it."""
        probe = Path(work, "probe.c")
        probe.write_text("#include <Python.h>\n")
        try:
            self.compiler.compile([str(probe)], output_dir=work)
        except (CCompilerError, ExecError, PlatformError):
            return False
        return True

    def translate(self, work, extensions):
        """Turn the stream modules into C, in a copy, so that generated files stay out of the sources."""
        from Cython.Build import cythonize

        texts = {module: source_of(module).read_text("utf-8") for module in STREAM_MODULES}
        declarations = runpy.run_path("build_support/declarations.py")["Declarations"](texts)
        shutil.copytree("streamfsm", Path(work, "streamfsm"))
        with contextlib.chdir(work):
            for module in STREAM_MODULES:
                source_of(module).with_suffix(".pxd").write_text(declarations.of(module))
            cythonize([str(source_of(name)) for name in texts], compiler_directives=DIRECTIVES, quiet=True)
        for extension in extensions:
            extension.sources = [str(work / source_of(extension.name).with_suffix(".c"))]
            if self.compiler.compiler_type == "unix":
                extension.extra_compile_args = FLAGS


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=[] if IS_PURE else [SPLICER, *(Extension(name, []) for name in STREAM_MODULES)],
)
