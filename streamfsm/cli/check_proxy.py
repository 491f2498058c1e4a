"""The half of `streamfsm check` that tries a running proxy: its verdict, its reports and its files."""

import json
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, SubElement, tostring

import click
from msgspec import Struct

from streamfsm.cli.baselines import read_baseline, write_baseline
from streamfsm.core.text import printable
from streamfsm.testing.probe import Finding, ProxyNotReady, check_proxy

NOT_READY = 3


class Baseline(Struct):
    """The faults that are known and accepted: their rules, by client and by the trial's id."""

    version: Literal[1]
    faults: dict[str, dict[str, list[str]]]


class Verdict(Struct):
    """A finding, judged against the baseline."""

    client: str
    finding: Finding
    known: list[str]

    @property
    def rules(self) -> list[str]:
        return sorted({fault.rule for fault in self.finding.faults})

    @property
    def label(self) -> str:
        if self.rules:
            return "known" if set(self.rules) <= set(self.known) else "WRONG"
        return "fixed" if self.known else "ok"


def run(
    clients: tuple[str, ...],
    show_all: bool,
    as_json: bool,
    baseline: Path | None,
    update: bool,
    junit: Path | None,
    save: Path | None,
    **asking: Any,
) -> int:
    """The exit code."""
    # An update of some clients or trials keeps what the file says of the others.
    is_first = update and baseline is not None and not baseline.exists()
    known = read_baseline(baseline, update and (is_first or baseline is None), Baseline) or Baseline(1, {})
    report: dict[str, Any] = {"version": 1, "ok": False, "client": clients[0]}
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    try:
        findings = [(client, each) for client in clients for each in _probe(client, **asking)]
    except ProxyNotReady as error:
        click.echo(printable(f"Error: {error}"), err=True)
        if as_json:
            click.echo(json.dumps(report | {"error": str(error), "streams": []}, indent=2))
        if junit:
            junit.write_bytes(_junit([], str(error)))
        return NOT_READY
    verdicts = [Verdict(c, each, known.faults.get(c, {}).get(each.id, [])) for c, each in findings]
    if baseline and update:
        for verdict in verdicts:
            verdict.known = known.faults.setdefault(verdict.client, {})[verdict.finding.id] = verdict.rules
        faults = {c: {id: rules for id, rules in each.items() if rules} for c, each in known.faults.items()}
        write_baseline(baseline, Baseline(1, faults))
    report["ok"] = not any(verdict.label == "WRONG" for verdict in verdicts)
    if junit:
        junit.write_bytes(_junit(verdicts))
    if save:
        _save(verdicts, save)
    if as_json:
        click.echo(json.dumps(report | {"streams": list(map(_described, verdicts))}, indent=2))
    else:
        _print(verdicts, show_all, names_client=len(clients) > 1)
    return 0 if report["ok"] else 1


def _probe(client: str, url: str, provider_port: int, key_env: str | None, **options: Any) -> list[Finding]:
    if not (key := os.environ.get(key_env, "") if key_env else "dummy"):
        raise click.UsageError("--key-env must name an environment variable that is set.")
    try:
        return check_proxy(url, provider_port, client=client, key=key, **options)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    except OSError as error:
        message = f"The fake provider must itself listen on port {provider_port}, and cannot: {error}"
        raise ProxyNotReady(message) from None


def _described(verdict: Verdict) -> dict[str, Any]:
    finding = verdict.finding
    return {
        "id": finding.id,
        "client": verdict.client,
        "title": finding.title,
        "whole": finding.is_whole,
        "ok": not finding.faults,
        "known": verdict.label == "known",
        "ending": finding.ending,
        "faults": [asdict(fault) for fault in finding.faults],
        "remarks": [asdict(fault) for fault in finding.remarks],
    }


def _print(verdicts: list[Verdict], show_all: bool, names_client: bool) -> None:
    for verdict in verdicts:
        finding, is_wrong = verdict.finding, verdict.label == "WRONG"
        title = f"{verdict.client}: {finding.title}" if names_client else finding.title
        click.secho(f"{verdict.label:<6} {title}", fg="red" if is_wrong else None)
        for fault in (finding.faults if is_wrong or show_all else []) + (finding.remarks if show_all else []):
            click.echo(printable(f"         {fault.rule}: {fault.message}"))
            click.echo(f"           {fault.effect}")
        if is_wrong:
            click.echo(f"         To run it alone: --only {finding.id}")
    remarks = Counter(remark.rule for verdict in verdicts for remark in verdict.finding.remarks)
    if remarks and not show_all:
        counts = ", ".join(f"{rule} {count}" for rule, count in remarks.most_common())
        click.echo(f"Other rules of the protocol broken, which do not count: {counts}. --all lists them.")
    labels = Counter(verdict.label for verdict in verdicts)
    if labels["fixed"]:
        click.echo(f"{labels['fixed']} fixed since the baseline. --update keeps them so.")
    if wrong := labels["WRONG"] + labels["known"]:
        known = f", {labels['known']} of them as in the baseline" if labels["known"] else ""
        click.echo(f"{wrong} of {len(verdicts)} streams wrong{known}.")
    else:
        click.echo(f"All {len(verdicts)} streams right.")


def _junit(verdicts: list[Verdict], problem: str = "") -> bytes:
    """A known fault is a skipped test. XML can't hold control characters, so they are escaped."""
    labels = Counter(verdict.label for verdict in verdicts)
    counts = {"tests": len(verdicts) or 1, "failures": labels["WRONG"], "skipped": labels["known"]}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {name: str(count) for name, count in counts.items()})
    suite.attrib |= {"name": "streamfsm check", "errors": str(int(bool(problem)))}
    if problem:
        case = SubElement(suite, "testcase", classname="streamfsm", name="ready")
        SubElement(case, "error", message=printable(problem))
    for verdict in verdicts:
        case = SubElement(suite, "testcase", classname=f"streamfsm.{verdict.client}", name=verdict.finding.id)
        if faults := verdict.finding.faults:
            tag = "failure" if verdict.label == "WRONG" else "skipped"
            lines = (printable(f"{fault.rule}: {fault.message}. {fault.effect}") for fault in faults)
            SubElement(case, tag, message=", ".join(verdict.rules)).text = "\n".join(lines)
    xml: bytes = tostring(root, "utf-8", xml_declaration=True)
    return xml


def _save(verdicts: list[Verdict], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for verdict in verdicts:
        if (finding := verdict.finding).faults:
            (folder / f"{finding.id}.{verdict.client}.upstream.sse").write_bytes(finding.source)
            (folder / f"{finding.id}.{verdict.client}.sse").write_bytes(finding.stream)
