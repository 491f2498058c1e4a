"""Time streamfsm and its peers in process: python -m benchmarks.run."""

import argparse
import contextlib
import json
import math
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import chart, report
from benchmarks.report import figure
from benchmarks.timings import Timings
from benchmarks.workers import COMPILED, PURE, ROOT, ROSETTA, Worker
from benchmarks.works import EVERYONE, OURS, WITH_ROSETTA, recordings_work, synthetic_works

CHARTED = ("text", "short", "recordings")
#: The multiples of llm-rosetta's speed, (compiled, pure), below which `--short` fails: about half the usual.
FLOORS = {
    "text": (28, 4),
    "obfuscation": (28, 3.2),
    "agent": (28, 4),
    "short": (9, 2.4),
    "exchange": (4, 1.6),
    "recordings": (5, 2),
    "codex": (3, 3),
    "claude": (2, 2),
    "gemini": (2, 2),
    "request": (3.5, 3.5),
    "import": (1.8, 1.8),
}
#: For ten times the input, whose target is 15. Quadratic work costs 100.
SCALING_CEILING = 18
#: In a loop, only the larger event's memory is paged in anew. So this one is judged in a new process.
UNEVEN = "large-event-x10"
#: For a long stream of another kind, as a multiple of the time of Chat to Responses.
VARIANT_CEILING = 5
CUT_CEILINGS = {"blocks": 2.6, "lines": 8}
RETRY_SECONDS = 20
SLOW_PEERS_ROUNDS = 3
_VARIANTS = "Other dialects and kinds of delta"
_GROWTH = {
    "sent-x10": "Ten times the deltas",
    "request-x10": "Ten times the request",
    f"first-{UNEVEN}": "Ten times one event, each in a new process",
    UNEVEN: "The same in a loop",
}


def check(works, workers):
    """The (work, worker) pairs to time, and a line for each whose output is wrong."""
    pairs, problems = [], []
    for work in works:
        for worker in workers:
            if worker.contender in work.contenders:
                try:
                    work.check(worker)
                except Exception as error:  # a contender may raise anything
                    problems.append(f"{work.key}: {worker.contender.name}: {type(error).__name__}: {error}")
                else:
                    pairs.append((work, worker))
    return pairs, problems


def regressions(works, timings):
    """What is clearly too slow, as (the work's key, a message)."""
    for work in (work for work in works if work.key in timings):
        seconds, multiples = timings.seconds(work.key), timings.multiples(work.key)
        ceiling = SCALING_CEILING if work.ten_times else CUT_CEILINGS.get(work.key, VARIANT_CEILING)
        for contender, floor in zip(OURS, FLOORS.get(work.key, (0, 0)), strict=True):
            name = contender.name
            if name in seconds and (ratio := seconds.get(ROSETTA.name, math.inf) / seconds[name]) < floor:
                yield work.key, f"{work.key}: {name} runs at {ratio:.1f} times llm-rosetta, under {floor}"
            if multiples.get(name, 0) > ceiling:
                yield work.key, f"{work.key}: {name} takes {multiples[name]:.1f} times as long as {work.base}"


def confirmed_regressions(works, timings):
    """A suspect gets more rounds, until it passes or the time is up."""
    deadline = time.monotonic() + RETRY_SECONDS
    while (found := list(regressions(works, timings))) and time.monotonic() < deadline:
        timings.take_round({key for key, _ in found})
    return [message for _, message in found]


def summarise(work, timings):
    summary = {"title": work.title, "unit": work.unit}
    summary["times"] = {
        name: round(work.in_unit(each), 4) for name, each in timings.seconds(work.key).items()
    }
    if multiples := timings.multiples(work.key):
        summary["growth" if work.ten_times else "multiple"] = {
            name: round(each, 2) for name, each in multiples.items()
        }
    return summary


def hit_rate(work, worker):
    hits = sum(worker.run("fast_path_hits", work.inputs))
    return {"streams": len(work.inputs), "events": work.events, "hits": hits}


def span(multiples, name):
    found = sorted(each[name] for each in multiples if name in each)
    return " to ".join(dict.fromkeys(map(figure, found[:1] + found[-1:])))


def markdown(results):
    works, names = results["works"], results["contenders"]

    def cell(work, name):
        times = work["times"]
        if name not in times:
            return ""
        if name.startswith("streamfsm") and ROSETTA.name in times:
            return f"{figure(times[name])} (**{figure(times[ROSETTA.name] / times[name])}x**)"
        return figure(times[name])

    rows = [
        [f"{work['title']}, {work['unit']}", *(cell(work, name) for name in names)]
        for work in works.values()
        if ROSETTA.name in work["times"] and "growth" not in work
    ]
    parts = [report.table(["CPU time", *names], rows)]
    ours = [name for name in names if name.startswith("streamfsm")]
    groups = defaultdict(list)
    for key, work in works.items():
        if "growth" in work:
            groups[_GROWTH[key]].append(work["growth"])
        elif "multiple" in work:
            groups[work["title"] if key in CUT_CEILINGS else _VARIANTS].append(work["multiple"])
    if rows := [[title, *(span(each, name) for name in ours)] for title, each in groups.items()]:
        parts.append(report.table(["As a multiple of the plain case", *ours], rows))
    if rate := results.get("fast_path"):
        parts.append(
            f"The fast path takes {rate['hits']:,} of the {rate['events']:,} events in the "
            f"{rate['streams']} recordings ({rate['hits'] / rate['events']:.1%})."
        )
    versions = ", ".join(f"{package} {number}" for package, number in results["versions"].items())
    parts.append(f"Median of {results['rounds']} rounds. {results['machine']}. {versions}.")
    return "\n\n".join(parts)


def save(results):
    report.publish("speed", markdown(results))
    text = json.dumps(results, indent=1, ensure_ascii=False) + "\n"
    (ROOT / "benchmarks" / "speed.json").write_text(text, encoding="utf-8")
    charted = [results["works"][key] for key in CHARTED if key in results["works"]]
    footer = [
        "Chat Completions to Responses, bytes to bytes, as a multiple of llm-rosetta. Longer is faster.",
        f"CPU time in one run: {results['machine']}.",
    ]
    (report.DOCS / "speed.svg").write_text(chart.draw(charted, ROSETTA.name, footer), encoding="utf-8")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="against llm-rosetta alone; save nothing; fail on a regression")
    add("--only", nargs="+", metavar="KEY", help="just these works, against llm-rosetta alone; save nothing")
    add("--rounds", type=int, help="default: 11, or 3 with --short")
    add("--recordings", type=Path, metavar="DIR", help="a folder of real Chat streams, as *.sse")
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.short else 11
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    corpus = os.environ.get("STREAMFSM_CORPUS")
    if arguments.recordings is None and corpus and not arguments.short:
        arguments.recordings = Path(corpus, "recordings", "chat")
    return arguments


def start_workers(contenders, stack):
    home = stack.enter_context(tempfile.TemporaryDirectory())
    workers = {each: stack.enter_context(contextlib.closing(Worker(each, home))) for each in contenders}
    if any(workers[PURE].run("is_compiled", [()])[0]):
        raise SystemExit("The pure contender has loaded compiled modules.")
    if not all(workers[COMPILED].run("is_compiled", [()])[0]):
        print("Nothing is compiled here: measuring pure Python only.", file=sys.stderr)
        del workers[COMPILED]
    return workers


def choose_works(arguments, rosetta):
    works = synthetic_works()
    keys = [*(work.key for work in works), *(["recordings"] if arguments.recordings else [])]
    wanted = arguments.only or keys
    if unknown := [key for key in wanted if key not in keys]:
        raise SystemExit(f"No such work: {', '.join(unknown)}. Choose from {', '.join(keys)}.")
    if "recordings" in wanted:
        works.insert(keys.index("request"), recordings_work(arguments.recordings, rosetta))
    for work in works:
        if arguments.short and work.ten_times:
            work.contenders = OURS  # only our own growth is judged
    return [work for work in works if work.key in wanted and not (arguments.short and work.key == UNEVEN)]


def main():
    arguments = parse_arguments()
    whole = not (arguments.short or arguments.only)
    contenders = EVERYONE if whole else WITH_ROSETTA
    results = {"machine": report.machine(), "rounds": arguments.rounds}
    results["versions"] = {
        each.package: report.version(each.package) for each in contenders if each not in OURS
    }
    with contextlib.ExitStack() as stack:
        workers = start_workers(contenders, stack)
        works = choose_works(arguments, workers[ROSETTA])
        pairs, problems = check(works, workers.values())
        timings = Timings(pairs)
        for number in range(1, arguments.rounds + 1):
            print(f"Round {number} of {arguments.rounds}", file=sys.stderr)
            timings.take_round(contenders=None if number <= SLOW_PEERS_ROUNDS else WITH_ROSETTA)
        if arguments.short:
            problems += confirmed_regressions(works, timings)
        for work in works:
            if work.key == "recordings":
                results["fast_path"] = hit_rate(work, workers[PURE])
    results["contenders"] = [contender.name for contender in workers]
    results["works"] = {work.key: summarise(work, timings) for work in works if work.key in timings}
    print(markdown(results))
    if problems:
        raise SystemExit("\n".join(["", *problems]))
    if whole:
        save(results)


if __name__ == "__main__":
    main()
