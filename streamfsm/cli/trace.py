"""`streamfsm trace`."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, cast

import click

from streamfsm.cli.playback import playback_options, playing
from streamfsm.core.failure import Failure
from streamfsm.core.provider_state import ProviderState
from streamfsm.core.text import printable
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import Citation, Item
from streamfsm.machine.step import Step
from streamfsm.wire.events import parse_events

_COLOURS = {"completed": "green", "incomplete": "yellow", "failed": "red"}
_WIDTH = 36


@click.command()
@playback_options
def trace(**options: Any) -> None:
    """Show what the machine does with a recorded stream.

    One line a step: the machine, its input, the change of state and the events written. The gate's line
    has what the answer holds, and goes from the attempt's verdict to the ending. Runs of deltas are folded
    into one line. It reads the same files as `translate`, and has the same exit codes.
    """
    taken: list[Step | str] = []

    def steps(frames: Iterator[bytes]) -> Iterator[Step | str]:
        for _ in chain(frames, [b""]):  # There may be steps after the last frame.
            yield from taken
            taken.clear()

    with playing(trace=taken.append, **options) as playback:
        shown = steps(playback.frames(announce=taken.append))
        for is_heading, part in groupby(shown, lambda step: isinstance(step, str)):
            if is_heading:
                click.secho("\n".join(printable(str(line)) for line in part), bold=True)
                continue
            for _, run in groupby(cast(Iterator[Step], part), _run_key):
                click.echo(_line(list(run)))


def _run_key(step: Step) -> object:
    return (
        (step.input, step.before)
        if step.before is step.after and isinstance(step.value, str | bytes)
        else object()
    )


def _line(run: list[Step]) -> str:
    step = run[0]
    label = step.input.upper() + (f" x{len(run)}" if len(run) > 1 else "")
    said = printable(_describe("".join(s.value for s in run) if isinstance(step.value, str) else step.value))
    if len(said) > _WIDTH:
        said = said[: _WIDTH - 3] + "..."
    change = step.after if step.before is step.after else f"{step.before} -> {step.after}"
    names = [event.type or "chunk" for s in run for event in parse_events(s.frames)]
    counted = [(name.removeprefix("response."), len(list(same))) for name, same in groupby(names)]
    events = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counted)
    return "".join([
        click.style(f"{step.machine:<10}", dim=True),
        click.style(f"{label:<17} ", fg="cyan"),
        f"{said:<{_WIDTH}} ",
        click.style(f"{change:<24} ", fg=_COLOURS.get(step.after, "magenta"), dim=step.before is step.after),
        click.style(events, fg="blue"),
    ])  # fmt: skip


def _describe(value: object) -> str:
    match value:
        case str():
            return repr(value) if value else ""
        case Item():
            return f"{value.tool.name} ({value.call_id})"
        case Failure():
            return value.code
        case Outcome():
            return value.reason or ""
        case Citation():
            return value.url
        case ProviderState():
            return ", ".join(value.data)
    return ""
