"""Draws the diagrams and the ending tables in tables.md from the machines' own tables: `make docs`."""

import re
from collections import defaultdict
from pathlib import Path

from streamfsm.machine.call import CALL_TRANSITIONS
from streamfsm.machine.endings import GATE
from streamfsm.machine.phases import PHASE_TRANSITIONS, VERDICTS
from streamfsm.machine.table import TRANSITIONS

PAGE = Path(__file__).with_name("tables.md")


def diagram(table):
    """An arrow that leaves every state but the last ones is drawn once, from "any"."""
    live = [state for state, row in table.items() if set(row.values()) - {state, None}]
    sources = defaultdict(list)
    for state in live:
        for name, target in table[state].items():
            if target is not None:
                sources[name, target].append(state)
    arrows = defaultdict(list)
    for (name, target), states in sources.items():
        for source in ["any"] if states == live else [state for state in states if state is not target]:
            arrows[source, target].append(name.upper())
    lines = ["```mermaid", "stateDiagram-v2", f"    [*] --> {live[0]}"]
    for (source, target), names in arrows.items():
        lines.append(
            f"    {source} --> {target}: {', '.join(names) if len(names) < 5 else 'any other input'}"
        )
    return "\n".join([*lines, "```"])


def moves(table):
    """For a machine with too many arrows to draw."""
    sources = defaultdict(list)
    for state, row in table.items():
        for name, target in row.items():
            if target is not state:
                sources[name, target].append(state)
    lines = ["| Signal | Takes the phases | To |", "| --- | --- | --- |"]
    for name in next(iter(table.values())):
        for (each, target), states in sources.items():
            others = [state for state in table if state not in (*states, target)]
            phases = ", ".join(states) if len(states) <= len(others) else f"all but {', '.join(others)}"
            lines += [f"| {name.upper()} | {phases} | {target} |"] * (each is name)
    return "\n".join(lines)


def grid(corner, table):
    def words(value):
        return value.replace("_", " ")

    columns = list(next(iter(table.values())))
    rows = [[corner, *map(words, columns)], ["---"] * (len(columns) + 1)]
    rows += [[words(name), *(words(row[column]) for column in columns)] for name, row in table.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page():
    response = {state: {name: to for name, (_, to) in row.items()} for state, row in TRANSITIONS.items()}
    drawn = {
        "response": diagram(response),
        "attempt": moves(PHASE_TRANSITIONS),
        "call": diagram(CALL_TRANSITIONS),
        "verdicts": grid("Phase, and what stops it", VERDICTS),
        "gate": grid("Verdict, and what the answer holds", GATE),
    }
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)", re.S)
    return marked.sub(lambda match: f"{match[1]}{drawn[match[2]]}\n{match[3]}", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
