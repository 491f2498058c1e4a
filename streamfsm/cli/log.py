"""`streamfsm log`: what happened to each request, and what it all cost."""

import json
import shutil
import textwrap
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from streamfsm.cli.common import INPUT_FILE, Unreadable, serving
from streamfsm.core.failure import TRUNCATED
from streamfsm.core.text import printable

if TYPE_CHECKING:
    from streamfsm.server.log_reader import Entry, Total

_LONGEST_LINE = 1 << 16  # No line of ours is as long, so a longer one is read in pieces and passed over.
_POLL_SECONDS = 0.25
_ID_SHOWN = 6
_ROW = "{:5} {:6} {:{asked}} {:{served}} {:8} {:>5} {:>3} {:>5} {:>7}"
_TOTAL = "{:{name}} {:>9} {:>7} {:>7} {:>7} {:>5} {:>7} {:>10}"
_OUTCOMES = {"completed": "ok", "incomplete": "short", "disconnected": "left"}
_REASONS = {TRUNCATED: "cut", "max_output_tokens": "capped"}


@click.command()
@click.argument("file", type=INPUT_FILE, required=False)
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@click.option("--follow", is_flag=True, help="Go on showing requests as they end.")
@click.option("--id", "wanted", metavar="ID", help="One request in detail. The start of its id will do.")
@click.option("--by", type=click.Choice(["model", "provider", "user", "day"]), help="Totals instead of rows.")
def log(file: IO[bytes] | None, as_json: bool, follow: bool, wanted: str | None, by: str | None) -> None:
    """Show what happened to each request, or totals.

    FILE is what `serve` wrote to standard error. Without it, the logs of `run` are read.
    """
    if follow + (wanted is not None) + (by is not None) > 1:
        raise click.UsageError("Give only one of --follow, --id and --by.")
    with serving():
        from streamfsm.launch.logs import kept_logs
        from streamfsm.server.log_reader import read_entries, read_totals

    if file is None:
        lines = _lines_of_paths(kept_logs, follow)
    elif follow and file.seekable():
        lines = _lines_of_paths(lambda: [Path(file.name)], follow) if file.fileno() else _lines_of(file)
    else:
        lines = _lines_of(file)
    if by:
        output = _totals(read_totals(lines, by), by, as_json)
    elif wanted is not None:
        entry = _only(read_entries(lines), wanted)
        output = iter([_json(entry)]) if as_json else _detail(entry)
    else:
        output = map(_json, read_entries(lines)) if as_json else _rows(read_entries(lines))
    line = None
    for line in output:
        print(line)
    if line is None and file is not None and file.seekable() and file.tell():
        raise Unreadable(printable(f"{file.name} holds no request, or is not a log of streamfsm's in UTF-8."))
    if line is None:
        click.echo("No request has been logged.", err=True)


def _lines_of(file: IO[bytes], only_whole: bool = False) -> Iterator[str]:
    """With `only_whole`, the file is left at the start of a line that is still being written."""
    while line := file.readline(_LONGEST_LINE):
        if only_whole and not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            file.seek(-len(line), 1)
            return
        yield line.decode(errors="replace")


def _lines_of_paths(find: Callable[[], Sequence[Path]], follow: bool) -> Iterator[str]:
    read: dict[Path, int] = {}
    while True:
        for path in find():
            with suppress(FileNotFoundError):  # It was pruned meanwhile, or is being rotated.
                size, offset = path.stat().st_size, read.get(path, 0)
                if size != offset:
                    with path.open("rb") as file:
                        file.seek(offset if offset < size else 0)
                        yield from _lines_of(file, only_whole=follow)
                        read[path] = file.tell()
        if not follow:
            return
        time.sleep(_POLL_SECONDS)


def _only(entries: Iterable["Entry"], wanted: str) -> "Entry":
    """The last with that very id, or else the one whose id begins so."""
    exact, others = None, deque["Entry"](maxlen=2)
    for entry in entries:
        if entry.fields["id"] == wanted:
            exact = entry
        elif entry.fields["id"].startswith(wanted):
            others.append(entry)
    if exact or len(others) == 1:
        return exact or others[0]
    found = f"Several, such as {others[-1].fields['id']}, have" if others else "No request has"
    raise click.ClickException(printable(f"{found} an id that begins with {wanted!r}."))


def _json(entry: "Entry") -> str:
    lists = {name: entry.counts(name) for name in ("released", "withheld", "notes")}
    return json.dumps(_with_defaults(entry) | lists | {"tried": entry.attempts})


def _with_defaults(entry: "Entry") -> dict[str, Any]:
    """With the fields that a line leaves out where they go without saying."""
    fields = entry.fields
    return fields | {
        "asked_model": fields.get("asked_model", fields.get("model")),
        "attempts": fields.get("attempts", int(fields["outcome"] != "rejected")),
    }


def _rows(entries: Iterable["Entry"]) -> Iterator[str]:
    width, day = _width(), None
    room = min(width - len(_ROW.format(*[""] * 9, asked=1, served=1)) + 2, 80)
    asked, served = room * 3 // 7, room - room * 3 // 7
    for entry in entries:
        fields = _with_defaults(entry)
        if day is None:
            titles = "TIME", "ID", "ASKED", "SERVED", "OUTCOME", "CALLS", "TRY", "CACHE", "COST"
            yield _ROW.format(*titles, asked=asked, served=served)
        if day != (day := fields["time"][:10]):
            yield day
        released, withheld = entry.counts("released").total(), entry.counts("withheld").total()
        outcome = _OUTCOMES.get(fields["outcome"], fields["outcome"])
        yield _ROW.format(
            fields["time"][11:16],
            printable(fields["id"])[:_ID_SHOWN],
            _clipped(fields["asked_model"] or "-", asked),
            _clipped("/".join(filter(None, map(fields.get, ("provider", "model")))) or "-", served),
            _REASONS.get(fields.get("reason", ""), printable(outcome)),
            f"{released}/{released + withheld}" if withheld else released or "-",
            fields["attempts"],
            _share(fields.get("cached_tokens", 0), fields.get("input_tokens", 0)),
            _money(fields["cost"]) if "cost" in fields else "-",
            asked=asked,
            served=served,
        )
        yield from _wrapped(" " * 6, "; ".join(entry.remarks()), width)


def _detail(entry: "Entry") -> Iterator[str]:
    width = _width()
    for name, value in _with_defaults(entry).items():
        shown = f"{value:.10f}".rstrip("0").rstrip(".") if name == "cost" else str(value or 0)
        yield from _wrapped(f"{name:17}", "" if value is None else shown, width)
    for attempt in entry.attempts:
        rest = (f"{name}={value}" for name, value in attempt.items() if name not in ("time", "id", "attempt"))
        yield from _wrapped(f"attempt {attempt['attempt']:<9}", " ".join(rest), width)


def _totals(totals: dict[str, "Total"], by: str, as_json: bool) -> Iterator[str]:
    if as_json:
        for name, total in totals.items():
            yield json.dumps({by: name or None} | asdict(total) | {"cost": round(total.cost, 10)})
    elif totals:
        room = _width() - len(_TOTAL.format(*[""] * 8, name=1)) + 1
        room = min(room, max(map(len, [by, *totals])))
        titles = by.upper(), "REQUESTS", "NOT OK", "RETRIED", "INPUT", "CACHE", "OUTPUT", "COST"
        yield _TOTAL.format(*titles, name=room)
        for name, total in totals.items():
            at_least = ">" if total.unpriced else ""
            yield _TOTAL.format(
                _clipped(name or "-", room),
                *(f"{count:,}" for count in (total.requests, total.unfinished, total.retried)),
                _tokens(total.input_tokens),
                _share(total.cached_tokens, total.input_tokens),
                _tokens(total.output_tokens),
                "-" if total.unpriced and not total.cost else at_least + _money(total.cost),
                name=room,
            )


def _width() -> int:
    return max(shutil.get_terminal_size((120, 24)).columns, 72)


def _wrapped(label: str, text: str, width: int) -> list[str]:
    indent = " " * len(label)
    return textwrap.wrap(
        printable(text), width, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
    )


def _clipped(name: str, room: int) -> str:
    """Models' names differ most at their ends, so the middle goes."""
    name, start = printable(name), room // 3
    return name if len(name) <= room else f"{name[:start]}~{name[start + 1 - room :]}"


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _money(cost: float) -> str:
    return f"{cost:.4f}" if cost < 100 else f"{cost:.2f}"


def _tokens(count: int) -> str:
    for size, unit in (10**12, "T"), (10**9, "G"), (10**6, "M"):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return f"{count:,}"
