"""Score streamfsm and its peers on the streams of `streamfsm check --url`: python -m benchmarks.compare."""

import argparse
import contextlib
import datetime
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import entrants, report
from streamfsm import __version__
from streamfsm.check import check_stream
from streamfsm.testing import FakeProvider
from streamfsm.testing.probe import PACE, ProxyNotReady, asker, play
from streamfsm.testing.trials import TRIALS
from tests.e2e import hosts

WORDS = {
    "masked-ending": "success",
    "no-ending": "no ending",
    "half-call": "half call",
    "early-call": "early call",
    "lost-answer": "lost",
    "wrong-output": "wrong output",
}


@contextlib.contextmanager
def litellm_proxy(url, home, is_mended):
    with hosts.litellm(urlsplit(url).port, home, is_mended) as own:
        yield asker(own, "responses", "fake", hosts.KEY, entrants.TIMEOUT_SECONDS)


LITELLM_PROXIES = {
    "litellm proxy": partial(litellm_proxy, is_mended=False),
    "litellm proxy with our line": partial(litellm_proxy, is_mended=True),
}
ENTRANTS = entrants.ENTRANTS | LITELLM_PROXIES


def version(package):
    if package in LITELLM_PROXIES:
        return hosts.litellm_version()
    return __version__ if package == "streamfsm" else report.version(package)


def rules(finding):
    return {fault.rule for fault in finding.faults}


def cell(finding):
    if not finding.faults:
        return "right"
    words = sorted((WORDS.get(rule, rule) for rule in rules(finding)), reverse=True)
    return f"**{', '.join(words)}**"


def score(package):
    with (
        FakeProvider(pace=PACE) as provider,
        tempfile.TemporaryDirectory() as home,
        ENTRANTS[package](provider.url, Path(home)) as ask,
    ):
        try:
            return list(play(ask, provider, "responses", [trial for trial in TRIALS if not trial.is_http]))
        except ProxyNotReady as error:
            raise SystemExit(f"{package}: {error}") from None


def summary(board, versions):
    rows = []
    for package, findings in board.items():
        broken = [rules(finding) for finding in findings if not finding.is_whole]
        whole = [rules(finding) for finding in findings if finding.is_whole]
        counts = [
            broken.count(set()),
            sum("masked-ending" in each for each in broken),
            sum(bool(each & {"no-ending", "hangs"}) for each in broken),
            sum("half-call" in each for each in broken),
            sum("early-call" in each for each in broken),
            whole.count(set()),
        ]
        rows.append([f"{package} {versions[package]}", *map(str, counts)])
    header = ["Translator", f"Broken streams handled, of {len(broken)}", "Passed as success"]
    header += ["Left with no ending", "Half call released", "Whole call released early"]
    return report.table([*header, f"Whole streams right, of {len(whole)}"], rows)


def checker_line(findings):
    masked = [finding for finding in findings if "masked-ending" in rules(finding)]

    def flagged(finding, source):
        faults = check_stream(finding.stream, source=source)
        return any(fault.rule in ("masked-ending", "half-call") for fault in faults)

    return (
        f"Of the {len(masked)} broken streams passed as success, `streamfsm check FILE` flags "
        f"{sum(flagged(each, each.source) for each in masked)} with `--source`, and "
        f"{sum(flagged(each, None) for each in masked)} from the client's side alone. "
        f"Run on {datetime.date.today()}."
    )


def save_streams(board, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for package, findings in board.items():
        for number, finding in enumerate(findings, 1):
            (directory / f"{number:02}.upstream.sse").write_bytes(finding.source)
            (directory / f"{number:02}.{package}.sse").write_bytes(finding.stream)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ENTRANTS, help="just these; the manual is left alone")
    parser.add_argument("--streams", type=Path, metavar="DIR", help="keep each input and output here")
    arguments = parser.parse_args()
    packages = arguments.only or list(ENTRANTS)
    versions = {each: version(each) for each in packages}
    board = {}
    for package in packages:
        print(f"Running {package}", file=sys.stderr)
        board[package] = score(package)
    rows = [[row[0].title, *map(cell, row)] for row in zip(*board.values(), strict=True)]
    everything = [finding for findings in board.values() for finding in findings]
    text = "\n\n".join(
        [summary(board, versions), checker_line(everything), report.table(["Stream", *board], rows)]
    )
    print(text)
    if arguments.streams:
        save_streams(board, arguments.streams)
    if not arguments.only:
        report.publish("scoreboard", text, report.DOCS / "scoreboard.md")
    if wrong := [each.title for each in board.get("streamfsm", []) if each.faults or each.remarks]:
        raise SystemExit(f"streamfsm is wrong on: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
