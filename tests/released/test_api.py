"""The public names, signatures and flags. api.txt is a snapshot, so that a change to them is seen in review.

Run this file to write it again.
"""

import enum
import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from streamfsm.cli import main

MODULES = ["", ".adapters", ".adapters.httpx", ".adapters.starlette", ".server", ".testing"]
MODULES += [".recovery", ".state", ".store", ".store.httpx", ".adapters.asgi", ".adapters.wsgi"]


def signature(value):
    def plain(parameter):
        default = parameter.default
        shown = default is parameter.empty or isinstance(default, str | int | float | None)
        return parameter.replace(annotation=parameter.empty, default=default if shown else ...)

    parameters = map(plain, inspect.signature(value).parameters.values())
    return str(inspect.Signature(list(parameters))).replace("Ellipsis", "...")


def describe(name, value):
    if isinstance(value, enum.EnumType):
        yield f"{name}: {' '.join(value)}"
        return
    is_plain_error = inspect.isclass(value) and value.__init__ in (Exception.__init__, ValueError.__init__)
    yield name if is_plain_error else name + signature(value)
    for member_name, member in vars(value).items() if inspect.isclass(value) else ():
        if not member_name.startswith("_") and inspect.isfunction(member):
            yield f"{name}.{member_name}{signature(member)}"
        elif not member_name.startswith("_") and isinstance(member, property):
            yield f"{name}.{member_name}"


def surface():
    for module in (import_module("streamfsm" + suffix) for suffix in MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name in main.list_commands(None):
        flags = [flag for parameter in main.get_command(None, name).params for flag in parameter.opts]
        yield f"$ streamfsm {name} {' '.join(flags)}"


def test_the_public_surface_is_pinned():
    assert list(surface()) == Path(__file__).with_name("api.txt").read_text().splitlines()


def test_importing_loads_msgspec_and_nothing_heavy():
    code = "import sys, streamfsm; streamfsm.Translator(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"anyio", "asyncio", "click", "httpx", "starlette", "aiohttp", "streamfsm.request"}


if __name__ == "__main__":
    Path(__file__).with_name("api.txt").write_text("\n".join(surface()) + "\n")
