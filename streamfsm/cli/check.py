"""`streamfsm check`: is this client-side stream legal?"""

from typing import BinaryIO

import click

from streamfsm.check import Fault, check_stream
from streamfsm.cli.common import INPUT_FILE, client_option, file_argument, printable

_SHOWN_FOR_A_RULE = 3


@click.command()
@file_argument
@client_option
@click.option(
    "--source",
    type=INPUT_FILE,
    help="The upstream stream that FILE was translated from, to catch a cut that FILE hides.",
)
@click.option(
    "--all", "show_all", is_flag=True, help=f"List every fault, not {_SHOWN_FOR_A_RULE} for each rule."
)
def check(file: BinaryIO, client: str, source: BinaryIO | None, show_all: bool) -> None:
    """Say whether a client-side stream, from any proxy, is legal.

    Exits 0 if it is, and 1 if it has faults.
    """
    faults = check_stream(file.read(), client, source=source.read() if source else None)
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
    click.echo(f"{len(faults)} fault{'' if len(faults) == 1 else 's'}.")
    raise SystemExit(1)
