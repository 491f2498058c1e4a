"""Draws the state diagram in machine.md from the transition table: `make docs`."""

import re
from collections import defaultdict
from pathlib import Path

from streamfsm.machine.table import TRANSITIONS, State

PAGE = Path(__file__).with_name("machine.md")
_DIAGRAM = re.compile(r"```mermaid\n.*?```", re.S)


def diagram():
    """An arrow that leaves every running state is drawn once, from their common box."""
    running = [
        state for state, rows in TRANSITIONS.items() if any(to is not state for _, to in rows.values())
    ]
    sources = defaultdict(list)
    for state in running:
        for name, (_, target) in TRANSITIONS[state].items():
            sources[name, target].append(state)
    arrows = defaultdict(list)
    for (name, target), states in sources.items():
        for source in ["running"] if states == running else [s for s in states if s is not target]:
            arrows[source, target].append(name.upper())

    lines = ["stateDiagram-v2", "    state running {", f"        [*] --> {State.IDLE}"]
    lines += ['        state "any running state" as any']
    outside = []
    for (source, target), names in arrows.items():
        label = ", ".join(names) if len(names) < 4 else "any other input"
        if target in running:
            lines.append(f"        {'any' if source == 'running' else source} --> {target}: {label}")
        else:
            outside.append(f"    {source} --> {target}: {label}")
    return "\n".join(["```mermaid", *lines, "    }", *outside, "```"])


def page():
    return _DIAGRAM.sub(lambda _: diagram(), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
