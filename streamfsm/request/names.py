"""Tool names and call ids that an upstream accepts. They stay the same from turn to turn, for caches."""

import re
from collections.abc import Container
from functools import cache
from hashlib import sha256
from itertools import count
from typing import NamedTuple

from streamfsm.core.context import ToolRef
from streamfsm.core.text import quoted
from streamfsm.request.model import Tool
from streamfsm.request.notes import Notes

_DEFAULT_NAMESPACE = "functions"  # Codex names it or leaves it out, for the same tool
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
compiled = cache(re.compile)  # quicker than its own cache
_STEM = 54  # with an underscore at each end and the digest, 64


class NamingRules(NamedTuple):
    """What an upstream accepts, as regular expressions."""

    tool_name: str
    call_id: str
    keeps_own_tools: bool = True  # a client of the same dialect has its tools passed as they are


def identity(ref: ToolRef) -> tuple[str, str, bool]:
    namespace = "" if ref.namespace == _DEFAULT_NAMESPACE else ref.namespace or ""
    return namespace, ref.name, ref.kind in ("search", "action")


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()


def fresh_call_id(original: str, position: int, accepted: re.Pattern[str], taken: Container[str]) -> str:
    for attempt in count():
        digest = _digest(original, position, attempt)
        candidate = f"call_{digest[:24]}"
        if not accepted.fullmatch(candidate):
            candidate = digest[:9]  # the narrowest rule known, Mistral's
        if candidate not in taken:
            break
    return candidate


class ToolNames:
    """A one-to-one map between the client's tools and flat upstream names."""

    def __init__(self, pattern: str | None, notes: Notes) -> None:
        """With no pattern, names pass unchanged."""
        self.refs: dict[str, ToolRef] = {}
        self._accepted = compiled(pattern) if pattern else None
        self._names: dict[tuple[str, str, bool], str] = {}
        self._notes = notes

    def declare(self, tools: list[Tool]) -> list[Tool]:
        """Name the tools. One defined again keeps its place and takes the later definition."""
        unique: dict[tuple[str, str, bool], Tool] = {}
        for tool in tools:
            ref = tool.ref
            if tool.hosted:
                tool.name = ref.name
                unique["", tool.path, False] = tool
                continue
            key = identity(ref)
            tool.name = self._name(ref, key, tool.path)
            earlier = unique.setdefault(key, tool)
            if earlier is tool:
                continue
            if (earlier.description, earlier.parameters) != (tool.description, tool.parameters):
                self._notes.add(earlier.path, "dropped", "A later tool of the same name replaces this one.")
            unique[key] = tool
            if self._accepted:
                self.refs[tool.name] = ref
        return list(unique.values())

    def name(self, ref: ToolRef, path: str) -> str:
        return self._name(ref, identity(ref), path)

    def _name(self, ref: ToolRef, key: tuple[str, str, bool], path: str) -> str:
        if self._accepted is None:
            return ref.name
        if key in self._names:
            return self._names[key]
        name = flat = f"{key[0]}__{ref.name}" if key[0] not in ("", ref.name) else ref.name
        attempt = 0
        while name in self.refs or not self._accepted.fullmatch(name):
            stem = _UNSAFE.sub("_", flat[:_STEM])
            name = f"{'' if stem[:1].isalpha() else '_'}{stem}_{_digest(key, attempt)[:8]}"
            attempt += 1
        if name != flat:
            self._notes.add(path, "renamed_tool", f"{quoted(flat)} is {name!r} upstream.")
        self._names[key] = name
        self.refs[name] = ref
        return name
