"""`streamfsm check`: is this client-side stream legal, and what does this proxy get wrong?"""

import json
import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, BinaryIO

import click
from click.core import ParameterSource

from streamfsm.check import Fault, check_stream
from streamfsm.cli.common import INPUT_FILE, Unreadable, client_option, file_argument
from streamfsm.core.text import printable

if TYPE_CHECKING:
    from streamfsm.testing.probe import Finding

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
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def check(
    file: BinaryIO, client: str, source: BinaryIO | None, show_all: bool, as_json: bool, **proxy: Any
) -> None:
    """Say whether a client-side stream, from any proxy, is legal.

    With --url, play broken and whole streams to a running proxy, and say what it gets wrong.

    Exits 0 if all is well, and 1 if there are faults.
    """
    origin = click.get_current_context().get_parameter_source
    given = {name for name in ("file", "source", *proxy) if origin(name) is not ParameterSource.DEFAULT}
    if given & set(proxy):
        if not given >= {"url", "provider_port"} or given & {"file", "source"}:
            raise click.UsageError(
                "To check a proxy, give --url and --provider-port, and no FILE or --source."
            )
        findings = _probe(client, **proxy)
        is_right = not any(finding.faults for finding in findings)
        details: dict[str, Any] = {"streams": [_described(finding) for finding in findings]}
        if not as_json:
            _print_findings(findings, show_all)
    else:
        faults = check_stream(_read(file), client, source=_read(source) if source else None)
        is_right, details = not faults, {"faults": [asdict(fault) for fault in faults]}
        if not as_json:
            _print_faults(faults, client, show_all)
    if as_json:
        click.echo(json.dumps({"version": 1, "ok": is_right, "client": client, **details}, indent=2))
    if not is_right:
        raise SystemExit(1)


def _read(file: BinaryIO) -> bytes:
    data = file.read()
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as PowerShell's `>` saves it, and no proxy's fault
        raise Unreadable(printable(f"{getattr(file, 'name', 'The input')} is UTF-16; save it as UTF-8"))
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


def _probe(
    client: str, url: str, provider_port: int, model: str, key_env: str | None, timeout: float
) -> list["Finding"]:
    from streamfsm.testing.probe import ProxyNotReady, check_proxy

    if not (key := os.environ.get(key_env, "") if key_env else "dummy"):
        raise click.UsageError("--key-env must name an environment variable that is set.")
    try:
        return check_proxy(url, provider_port, client=client, model=model, key=key, timeout=timeout)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    except ProxyNotReady as error:
        raise click.ClickException(printable(str(error))) from None
    except OSError as error:
        message = f"The fake provider must itself listen on port {provider_port}, and cannot: {error}"
        raise click.ClickException(message) from None


def _described(finding: "Finding") -> dict[str, Any]:
    return {
        "title": finding.title,
        "whole": finding.is_whole,
        "ok": not finding.faults,
        "ending": finding.ending,
        "faults": [asdict(fault) for fault in finding.faults],
        "remarks": [asdict(fault) for fault in finding.remarks],
    }


def _print_findings(findings: list["Finding"], show_all: bool) -> None:
    for finding in findings:
        if not finding.faults:
            click.echo(f"ok     {finding.title}")
        else:
            click.secho(f"WRONG  {finding.title}", fg="red")
        for fault in finding.faults + (finding.remarks if show_all else []):
            click.echo(printable(f"         {fault.rule}: {fault.message}"))
            click.echo(f"           {fault.effect}")
    remarks = Counter(remark.rule for finding in findings for remark in finding.remarks)
    if remarks and not show_all:
        counts = ", ".join(f"{rule} {count}" for rule, count in remarks.most_common())
        click.echo(f"Other rules of the protocol broken, which do not count: {counts}. --all lists them.")
    wrong = sum(bool(finding.faults) for finding in findings)
    click.echo(
        f"{wrong} of {len(findings)} streams wrong." if wrong else f"All {len(findings)} streams right."
    )
