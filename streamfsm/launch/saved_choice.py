"""Takes our models out of the user's own settings, where an agent's picker has saved them.

Left there, the name would be sent to the agent's usual provider at its next plain start. Whatever else the
agent saved meanwhile stays, and a file that names none of our models is not written.
"""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamfsm.launch.agent import CannotLaunch, parse_settings

Undo = Callable[[str, str], str]  # From the file's texts before and after a session, the text to keep.

_TOML_KEY = re.compile(r"\s*([\w-]+)\s*=")


@contextmanager
def choice_undone(path: Path, undo: Undo) -> Iterator[None]:
    try:
        before = _text(path)
    except (OSError, UnicodeError):  # The agent cannot read it either.
        before = None
    try:
        yield
    finally:
        with suppress(OSError, ValueError, CannotLaunch):
            if before is not None and (after := _text(path)) != before:
                _replace(path.resolve(), after, undo(before, after))


def in_json(ours: Collection[str], *keys: str) -> Undo:
    """If any of these dotted keys has become one of `ours`, all get their old values."""

    def undo(before: str, after: str) -> str:
        old, new = parse_settings(before, ""), parse_settings(after, "")
        paths = [key.split(".") for key in keys]
        if not any(_get(old, path) != _get(new, path) and str(_get(new, path)) in ours for path in paths):
            return after
        for *tables, key in paths:
            if isinstance(table := _get(new, tables), dict):
                table[key] = _get(old, [*tables, key])
                if table[key] is None:
                    del table[key]
        return before if new == old and before else json.dumps(new, indent=2, ensure_ascii=False) + "\n"

    return undo


def in_toml(ours: Collection[str], *keys: str) -> Undo:
    """In each table where the first key has become one of `ours`, all the keys get their old lines."""

    def undo(before: str, after: str) -> str:
        old = {(table, key): line for table, key, line in _toml_lines(before) if key in keys}
        chosen = {
            table
            for table, key, line in _toml_lines(after)
            if key == keys[0] and line != old.get((table, key)) and str(tomllib.loads(line)[key]) in ours
        }
        if not chosen:
            return after
        lines = []
        for table, key, line in _toml_lines(after):
            if table not in chosen or key not in keys:
                lines.append(line)
            elif key == keys[0]:
                lines += [old[table, each] for each in keys if (table, each) in old]
        text = "".join(lines)
        tomllib.loads(text)  # If lines were not what they seemed, nothing is written.
        return text

    return undo


def _toml_lines(text: str) -> Iterator[tuple[str, str, str]]:
    """Each line with its line break, after its table's header and its key."""
    table = ""
    for line in text.removesuffix("\n").split("\n"):
        if line.lstrip().startswith("["):
            table = line.strip()
        key = _TOML_KEY.match(line)
        yield table, key[1] if key else "", line + "\n"


def _get(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig") if path.exists() else ""


def _replace(path: Path, present: str, wanted: str) -> None:
    """By a rename, so that the user's settings are never half written."""
    if wanted != present:
        fresh = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        fresh.touch(0o600)
        fresh.write_bytes(wanted.encode())
        shutil.copymode(path, fresh)
        fresh.replace(path)
