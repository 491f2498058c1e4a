"""One folder a dialect. Each has the same modules, found by name, so that no pair needs code of its own."""

from functools import cache
from importlib import import_module
from types import ModuleType

DIALECTS = ("chat", "responses", "anthropic", "gemini")


@cache
def load(dialect: str, module: str) -> ModuleType:
    """Import one module of a dialect on first use: a process pays only for the dialects it speaks."""
    if dialect not in DIALECTS:
        raise ValueError(f"unknown dialect {dialect!r}: choose from {', '.join(DIALECTS)}")
    return import_module(f"{__name__}.{dialect}.{module}")
