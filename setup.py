"""Compiles the fast path and the general path. Without a C compiler the install goes on in pure Python."""

import contextlib
import os
import runpy
import shutil
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SPLICER = Extension(
    "streamfsm.fastpath._compiled",
    ["streamfsm/fastpath/_compiled.pyx"],
    depends=["streamfsm/fastpath/_template.pxi"],
    optional=True,
)
STEMS = runpy.run_path("streamfsm/compiled/__init__.py")["file_stems"]()
MODULES = {f"streamfsm.compiled.{stem}": module for module, stem in STEMS.items()}
# The structs of these modules are read through their slots.
MOST_READ = ("streamfsm.dialects.chat.chunks", "streamfsm.request.model")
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
# The last is an error in newer compilers, so it is one in all.
FLAGS = ["-O2", "-g0", "-fno-plt", "-Wno-array-bounds", "-Werror=incompatible-pointer-types"]


def source_of(module):
    return module.replace(".", "/") + ".py"


def declaration_files():
    """The text of each .pxd file, by its module's name."""
    slots = runpy.run_path("build_support/slots.py")
    files, places = {}, {}
    for module in MOST_READ:
        structs = slots["structs_in"](Path(source_of(module)).read_text("utf-8"))
        place = f"{module}_slots"
        files[place] = slots["declare_slots"](module, structs)
        places |= dict.fromkeys(structs, (module, place))
    texts = {module: Path(source_of(module)).read_text("utf-8") for module in STEMS}
    declarations = runpy.run_path("build_support/declarations.py")["Declarations"](texts, places)
    return files | {module: declarations.of(module) for module in STEMS}


def in_place(name):
    return name.replace(".", "/") + EXTENSION_SUFFIXES[0]


class BuildExtensions(build_ext):
    def build_extensions(self):
        if self.editable_mode and all(map(os.path.exists, map(in_place, MODULES))):
            del self.extensions[1:]  # their names say that they are up to date
        self.parallel = self.parallel or os.cpu_count()
        self.build_extension(self.extensions[0])
        if len(self.extensions) == 1 or not os.path.exists(self.get_ext_fullpath(SPLICER.name)):
            return  # nothing is left, or there is no compiler
        for folder in ("streamfsm/compiled", Path(self.build_lib, "streamfsm/compiled")):
            for old in Path(folder).glob(f"*{EXTENSION_SUFFIXES[0]}"):
                if old.name.partition(".")[0] not in STEMS.values():
                    old.unlink()
        self.translate()
        super().build_extensions()

    def build_extension(self, extension):
        with self._filter_build_errors(extension):
            super().build_extension(extension)

    def translate(self):
        """In a copy of the package, so that the generated files stay out of the sources."""
        from Cython.Build import cythonize

        files = declaration_files()
        work = Path(self.build_temp, "translated").absolute()
        shutil.copytree(
            "streamfsm", work / "streamfsm", ignore=shutil.ignore_patterns("*.so"), dirs_exist_ok=True
        )
        with contextlib.chdir(work):
            for module, text in files.items():
                path = Path(source_of(module)).with_suffix(".pxd")
                if not path.exists() or path.read_text() != text:
                    path.write_text(text)
            cythonize([*map(source_of, STEMS)], compiler_directives=DIRECTIVES, quiet=True)
        for extension in self.extensions[1:]:
            extension.sources = [os.path.relpath(work / source_of(MODULES[extension.name]))[:-2] + "c"]
            if self.compiler.compiler_type == "unix":
                extension.extra_compile_args = FLAGS

    def get_export_symbols(self, extension):
        name = MODULES.get(extension.name, extension.name)
        return [f"PyInit_{name.rpartition('.')[2]}"]


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=[SPLICER, *(Extension(name, [source_of(MODULES[name])], optional=True) for name in MODULES)],
)
