"""Score streamfsm and its peers on cut, interleaved and faulty streams: python -m benchmarks.compare."""

import argparse
import datetime
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.answers import payloads
from benchmarks.cases import CASES, Case
from benchmarks.entrants import ENTRANTS, Reply, Upstream
from streamfsm import __version__
from streamfsm.check import check_stream

ENDINGS = {
    "response.completed": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "error": "error",
}


class Result(NamedTuple):
    """One entrant on one case. The scoring does not use the checker, so it can test the checker too."""

    case: Case
    reply: Reply

    @property
    def ending(self):
        types = (event.get("type") for event in payloads(self.reply.stream))
        return next(
            (ENDINGS[kind] for kind in types if kind in ENDINGS), "raises" if self.reply.raised else "none"
        )

    def released(self, kind):
        done = [
            event for event in payloads(self.reply.stream) if event.get("type") == "response.output_item.done"
        ]
        return [event["item"] for event in done if event["item"].get("type") == kind]

    @property
    def masked(self):
        return self.case.answer is None and self.ending == "completed"

    @property
    def half_call(self):
        try:
            for call in self.released("function_call"):
                json.loads(call["arguments"])
        except ValueError:
            return True
        return False

    @property
    def right(self):
        if self.case.answer is None:
            return self.ending not in ("completed", "none") and not self.half_call
        text = "".join(part.get("text", "") for item in self.released("message") for part in item["content"])
        arguments = [call["arguments"] for call in self.released("function_call")]
        return self.ending == "completed" and (text, arguments) == self.case.answer

    def flagged(self, rule, with_source=False):
        source = b"".join(self.case.events) if with_source else None
        return any(fault.rule == rule for fault in check_stream(self.reply.stream, source=source))

    def __str__(self):
        if self.right:
            return self.ending if self.case.answer is None else "right"
        if self.case.answer is not None and self.ending == "completed":
            return "**wrong output**"
        return f"**{self.ending}{', half call' if self.half_call else ''}**"


def play(package, upstream):
    results = []
    with tempfile.TemporaryDirectory() as home, ENTRANTS[package](upstream.url, Path(home)) as ask:
        for case in CASES:
            upstream.case, upstream.requests = case, 0
            results.append(Result(case, ask()))
            if not upstream.requests:  # or an entrant that is set up wrongly would score for its errors
                raise SystemExit(f"{package} never asked the upstream: {results[-1].reply}")
    return results


def summary(board, versions):
    broken = sum(case.answer is None for case in CASES)
    header = [
        "Translator",
        f"Broken streams handled, of {broken}",
        "Passed as success",
        "Left with no ending",
    ]
    header += ["Half calls released", f"Whole streams right, of {len(CASES) - broken}"]
    rows = []
    for package, results in board.items():
        unfinished = [result for result in results if result.case.answer is None]
        counts = [
            [result.right for result in unfinished],
            [result.masked for result in unfinished],
            [result.ending == "none" for result in unfinished],
            [result.half_call for result in unfinished],
            [result.right for result in results if result.case.answer is not None],
        ]
        rows.append([f"{package} {versions[package]}", *(str(sum(each)) for each in counts)])
    return report.table(header, rows)


def checker_line(results):
    masked = [result for result in results if result.masked]
    halves = [result for result in results if result.case.answer is None and result.half_call]
    alone = sum(result.flagged("masked-ending") or result.flagged("half-call") for result in masked)
    with_source = sum(result.flagged("masked-ending", with_source=True) for result in masked)
    caught = sum(result.flagged("half-call") for result in halves)
    return (
        f"Of the {len(masked)} broken streams passed as success, `streamfsm check` flags {with_source} with "
        f"`--source`, and {alone} from the client's side alone. It flags {caught} of the {len(halves)} that "
        f"release a half call. Run on {datetime.date.today()}."
    )


def save_streams(board, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for package, results in board.items():
        for number, result in enumerate(results, 1):
            (directory / f"{number:02}.upstream.sse").write_bytes(b"".join(result.case.events))
            (directory / f"{number:02}.{package}.sse").write_bytes(result.reply.stream)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ENTRANTS, help="just these; the manual is left alone")
    parser.add_argument("--streams", type=Path, metavar="DIR", help="keep each input and output here")
    arguments = parser.parse_args()
    packages = arguments.only or list(ENTRANTS)
    versions = {each: __version__ if each == "streamfsm" else report.version(each) for each in packages}
    board = {}
    with Upstream() as upstream:
        for package in packages:
            print(f"Running {package}", file=sys.stderr)
            board[package] = play(package, upstream)
        upstream.shutdown()
    rows = [[case.title, *(str(board[each][number]) for each in board)] for number, case in enumerate(CASES)]
    everything = [result for results in board.values() for result in results]
    text = "\n\n".join(
        [summary(board, versions), checker_line(everything), report.table(["Stream", *board], rows)]
    )
    print(text)
    if arguments.streams:
        save_streams(board, arguments.streams)
    if not arguments.only:
        report.publish("scoreboard", text)
    ours = board.get("streamfsm", [])
    if wrong := [each.case.title for each in ours if not each.right or check_stream(each.reply.stream)]:
        raise SystemExit(f"streamfsm is wrong on: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
