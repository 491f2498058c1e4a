"""Ten times the input may cost at most 15 times the CPU and the memory: python -m benchmarks.scaling."""

import gc
import json
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from streamfsm import PrefixCache, Translator, convert_request
from streamfsm.check import check_stream
from streamfsm.server.config_file import load_config
from streamfsm.state import Resolver
from streamfsm.store import open_store
from tests.support.processes import report

MOST = 15
ROUNDS = 7

Work = Callable[[], object]


def _answer(deltas: int) -> bytes:
    choices = [{"delta": {"content": f"word {number} "}} for number in range(deltas)]
    events = [{"choices": [choice]} for choice in (*choices, {"finish_reason": "stop"})]
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def _turns(count: int) -> list[dict]:
    return [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}. " * 50} for n in range(count)]


def _resolving(resolver: Resolver, **fields: object) -> Work:
    body = json.dumps({"model": "m", "input": "Next."} | fields).encode()
    return lambda: resolver.resolve(body).body


def _stored_turns(resolver: Resolver, count: int) -> list[dict]:
    responses, translator = [{}], Translator()
    translator.feed(_answer(50) + b"data: [DONE]\n\n")
    for number in range(count):
        output = [translator.response()["output"][0] | {"id": f"msg_{number}"}]
        body = {"model": "m", "input": _turns(1), "previous_response_id": responses[-1].get("id")}
        answer = translator.response() | {"id": f"resp_{number}", "output": output}
        responses.append(json.loads(resolver.resolve(body).finish(answer)))
    return responses[1:]


def a_stream(scale: int, folder: Path) -> Work:
    answer = _answer(2000 * scale)
    blocks = [answer[at : at + (1 << 16)] for at in range(0, len(answer), 1 << 16)]
    return lambda: sum(map(len, map(Translator().feed, blocks)))


def a_single_feed(scale: int, folder: Path) -> Work:
    answer = _answer(2000 * scale)
    return lambda: Translator().feed(answer)


def a_request(scale: int, folder: Path) -> Work:
    body = json.dumps({"model": "m", "input": _turns(200 * scale)}).encode()
    return lambda: convert_request(body, upstream="anthropic").body


def a_growing_conversation(scale: int, folder: Path) -> Work:
    """Each time with a new cache, which is filled at the second request and used at the third."""
    turns = _turns(200 * scale + 5)
    bodies = [json.dumps({"model": "m", "input": turns[:end]}).encode() for end in (-4, -2, None)]
    return lambda: [*map(PrefixCache().convert, bodies)]


def a_check(scale: int, folder: Path) -> Work:
    frames = Translator().feed(_answer(500 * scale) + b"data: [DONE]\n\n")
    return lambda: check_stream(frames)


def a_chain(scale: int, folder: Path) -> Work:
    resolver = Resolver(open_store(folder / "db"))
    return _resolving(resolver, previous_response_id=_stored_turns(resolver, 40 * scale)[-1]["id"])


def references(scale: int, folder: Path) -> Work:
    resolver = Resolver(open_store(folder / "db"))
    ids = [response["output"][0]["id"] for response in _stored_turns(resolver, 40 * scale)]
    return _resolving(resolver, input=[{"type": "item_reference", "id": each} for each in ids])


def a_conversation(scale: int, folder: Path) -> Work:
    resolver = Resolver(open_store(folder / "db"))
    made = resolver.serve("POST", "/conversations", body=json.dumps({"items": _turns(200 * scale)}).encode())
    return _resolving(resolver, conversation=made["id"])


def a_compaction(scale: int, folder: Path) -> Work:
    body = json.dumps({"model": "m", "input": _turns(200 * scale)}).encode()
    return lambda: Resolver(None).resolve(body, "compact").summary_request()


def a_configuration(scale: int, folder: Path) -> Work:
    users = "".join(f'[users.u{n}]\ntoken_sha256 = "{n:064}"\n' for n in range(100 * scale))
    (path := folder / "c.toml").write_text(
        'providers.p.url = "http://localhost"\nmodels.m.use = "p/m"\n' + users
    )
    return lambda: load_config(path)


def _seconds(work: Work, times: int) -> float:
    gc.collect()
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def _peak_bytes(work: Work) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main() -> None:
    passed = True
    for case in (
        a_stream,
        a_single_feed,
        a_request,
        a_growing_conversation,
        a_check,
        a_chain,
        references,
        a_conversation,
        a_compaction,
        a_configuration,
    ):
        with TemporaryDirectory() as one, TemporaryDirectory() as other:
            usual, tenfold = case(1, Path(one)), case(10, Path(other))
            # The two take turns, and each has its best round, since a busy machine only ever adds time.
            rounds = [(_seconds(usual, 10), _seconds(tenfold, 1)) for _ in range(ROUNDS)]
            small, large = map(min, zip(*rounds, strict=True))
            cpu, memory = large / small, _peak_bytes(tenfold) / _peak_bytes(usual)
        line = f"{case.__name__.replace('_', ' '):22} CPU {cpu:4.1f} times, memory {memory:4.1f} times"
        passed &= report(line, max(cpu, memory) <= MOST)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
