"""Oversized input must be refused within two seconds under a memory cap: `python -m fuzz.refusals`.

Each case runs in a process of its own, with the default limits. The time is that process's CPU time, so
that a busy machine does not fail it, and includes making the input.
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from streamfsm import Limits, RequestError, Translator, convert_request
from streamfsm.dialects import DIALECTS

MEMORY_CAP = 512 << 20  # of address space
SECONDS = 2
MILLION = 1_000_000


def _frame(event: object) -> bytes:
    return b"data: %b\n\n" % json.dumps(event).encode()


def _calls(dialect: str, numbers: Sequence[int]) -> bytes:
    """These calls, in one event where the dialect allows."""
    match dialect:
        case "chat":
            calls = b",".join(b'{"index":%d,"id":"c%d","function":{"name":"f"}}' % (n, n) for n in numbers)
            return b'data: {"choices":[{"delta":{"tool_calls":[%b]}}]}\n\n' % calls
        case "responses":
            output = [{"type": "function_call", "name": "f"}] * len(numbers)
            kind = "response.output_item.added" if len(output) == 1 else "response.completed"
            return _frame({"type": kind, "item": output[0], "response": {"output": output}})
        case "anthropic":
            content = [{"type": "tool_use", "name": "f"}] * len(numbers)
            return _frame({"type": "message_start", "message": {"content": content}})
    return _frame({"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}] * len(numbers)}}]})


def _stream(dialect: str, pieces: Iterable[bytes]) -> str:
    translator = Translator(dialect)
    for piece in pieces:
        translator.feed(piece)
        if translator.outcome:
            return translator.outcome.message
    return "accepted"


def _request(dialect: str, body: bytes) -> str:
    try:
        convert_request(body, dialect, model="m")
    except RequestError as error:
        return error.message
    return "accepted"


def _nested() -> bytes:
    return b'{"a":' + b"[" * MILLION + b"]" * MILLION + b"}"


# What is sent, and the words that its refusal must hold.
CASES: dict[str, tuple[Callable[[str], str], str]] = {
    "an endless line": (lambda d: _stream(d, repeat(b"data: " + b"x" * 1024, MILLION)), "max_event_bytes"),
    "an event nested a million deep": (lambda d: _stream(d, [b"data: %b\n\n" % _nested()]), "max_depth"),
    "a request nested a million deep": (lambda d: _request(d, _nested()), "nests more than"),
    "100,000 calls, one an event": (
        lambda d: _stream(d, (_calls(d, [n]) for n in range(100_000))),
        "max_calls",
    ),
    "100,000 calls in one event": (lambda d: _stream(d, [_calls(d, range(100_000))]), "max_calls"),
    "an oversized request": (
        lambda d: _request(d, b'{"a":"%b"}' % (b"x" * Limits().max_request_bytes)),
        "larger than",
    ),
}


def measure(case: str, dialect: str) -> tuple[float, int, bool]:
    """Seconds, peak resident MiB, and whether it was refused for the right reason."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    send, words = CASES[case]
    start = time.process_time()
    message = send(dialect)
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, words in message


def main() -> int:
    print(f"Under a cap of {MEMORY_CAP >> 20} MiB; the worst of the four dialects")
    passed = True
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES:
            seconds, peaks, refused = zip(*pool.map(measure, repeat(case), DIALECTS), strict=True)
            said = "NOT REFUSED" if not all(refused) else "TOO SLOW" if max(seconds) > SECONDS else "refused"
            print(f"{case:34}{max(seconds):6.3f} s {max(peaks):4} MiB  {said}")
            passed &= said == "refused"
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
