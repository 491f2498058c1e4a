"""`streamfsm check`: is this client-side stream legal, and what does this proxy get wrong?"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import click
from click.core import ParameterSource

from streamfsm.check import Fault, check_stream
from streamfsm.check.frames import read_frames
from streamfsm.cli.baselines import baseline_options
from streamfsm.cli.common import INPUT_FILE, reading
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.testing.recordings import RecordingError, read_recording

_SHOWN_FOR_A_RULE = 3
_PIECE_BYTES = 1 << 16


@click.command()
@click.argument("file", type=INPUT_FILE, required=False)
@click.option(
    "--client",
    "clients",
    type=click.Choice(DIALECTS),
    multiple=True,
    default=["responses"],
    show_default=True,
    help="The client's dialect. With --url it may be repeated.",
)
@click.option(
    "--source",
    type=INPUT_FILE,
    help="The upstream stream that FILE was translated from, to catch a cut that FILE hides.",
)
@click.option(
    "--all", "show_all", is_flag=True, help=f"List every fault, not {_SHOWN_FOR_A_RULE} for each rule."
)
@click.option("--url", metavar="BASE_URL", help="Check the proxy that runs here, in place of a FILE.")
@click.option(
    "--provider-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The port on 127.0.0.1 that this proxy has as its upstream.",
)
@click.option("--model", default="fake", show_default=True, help="The model to ask the proxy for.")
@click.option(
    "--key-env", metavar="NAME", help="The variable that holds the proxy's key.  [default: a dummy]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="For each of the proxy's answers.",
)
@click.option("--only", multiple=True, metavar="ID", help="Play only this stream. It may be repeated.")
@baseline_options
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write a JUnit report there.")
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep both sides of each wrong stream there.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def check(
    file: BinaryIO | None,
    clients: tuple[str, ...],
    source: BinaryIO | None,
    show_all: bool,
    as_json: bool,
    **proxy: Any,
) -> None:
    """Say whether a client-side stream, from any proxy, is legal.

    With --url, play broken and whole streams to a running proxy, and say what it gets wrong.

    Exit codes: 0 all is well, 1 faults, 3 the proxy is not ready, 5 a file can't be read.
    """
    origin = click.get_current_context().get_parameter_source
    given = {name for name in ("file", "source", *proxy) if origin(name) is not ParameterSource.DEFAULT}
    if given & set(proxy):
        if not given >= {"url", "provider_port"} or given & {"file", "source"}:
            raise click.UsageError(
                "To check a proxy, give --url and --provider-port, and no FILE or --source."
            )
        from streamfsm.cli import check_proxy

        raise SystemExit(check_proxy.run(tuple(dict.fromkeys(clients)), show_all, as_json, **proxy))
    client, stream = clients[-1], _read(file or INPUT_FILE.convert("-", None, None), must_be_sse=True)
    faults = check_stream(stream, client, source=_read(source) if source else None)
    if as_json:
        report = {"version": 1, "ok": not faults, "client": client, "faults": list(map(asdict, faults))}
        click.echo(json.dumps(report, indent=2))
    else:
        _print_faults(faults, client, show_all)
    if faults:
        raise SystemExit(1)


def _read(file: Any, must_be_sse: bool = False) -> bytes:
    """A file that we can't read is no proxy's fault. An empty one is: it was cut before its first byte."""
    data: bytes = file.read()
    with reading(file, "can't be checked"):
        pieces = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
        recording = read_recording(pieces, in_series=True)
        has_events = any(frame.data is not None for frame in read_frames(data))
        if (
            must_be_sse
            and not has_events
            and (recording.whole or next(recording.body, b"").startswith(b"data:"))
        ):
            raise RecordingError("it is JSON or an HTTP error, and not the event stream that a client reads")
    return data


def _print_faults(faults: list[Fault], client: str, show_all: bool) -> None:
    if not faults:
        click.echo(f"A legal {client} stream.")
        return
    by_rule: dict[str, list[Fault]] = {}
    for fault in faults:
        by_rule.setdefault(fault.rule, []).append(fault)
    for group in by_rule.values():
        shown = group if show_all else group[:_SHOWN_FOR_A_RULE]
        for fault in shown:
            click.secho(printable(str(fault)), fg="red")
        if len(shown) < len(group):
            click.echo(f"  and {len(group) - len(shown)} more")
        click.echo(f"  {group[0].effect}")
    if "dialect" in by_rule:
        click.echo("  If that is the dialect that the client asked in, name it with --client.")
    click.echo(f"{len(faults)} fault{'' if len(faults) == 1 else 's'}.")
