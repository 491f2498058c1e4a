"""Every fuzz target. `python -m fuzz.targets` lists their names."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fuzz import captures, growing, relay, requests, seeds, state, streams, texts
from fuzz.options import OPTION_BYTES
from streamfsm.dialects import DIALECTS


class FuzzTarget(NamedTuple):
    check: Callable[[bytes], None]  # raises if what must hold does not
    inputs: Callable[[], list[bytes]]  # to start from
    sources: list[str]  # the files whose branches steer the search, and whose words the mutator uses


def _numbered(find: Callable[[], list[bytes]]) -> Callable[[], list[bytes]]:
    """Each seed with other options, spread over all their bytes."""
    stride, size = 0x9E3779B97F4B, 256**OPTION_BYTES
    return lambda: [_input(number * stride % size, seed) for number, seed in enumerate(find())]


def _by_dialect(find: Callable[[str], list[bytes]]) -> Callable[[], list[bytes]]:
    """For a target whose first option is the dialect."""
    return lambda: [_input(number, seed) for number, name in enumerate(DIALECTS) for seed in find(name)]


def _input(options: int, seed: bytes) -> bytes:
    return options.to_bytes(OPTION_BYTES, "little") + seed


def _stream(dialect: str) -> FuzzTarget:
    sources = [f"dialects/{dialect}/[!rt]*.py", "dialects/*/stream_writer.py"]
    sources += ["filters/*.py", "wire/*.py", *_MACHINES]
    return FuzzTarget(partial(streams.stream, dialect), _numbered(partial(seeds.streams, dialect)), sources)


def _request(dialect: str) -> FuzzTarget:
    sources = [
        f"dialects/{dialect}/[rt]*.py",
        "dialects/*/request_writer.py",
        "request/**/*.py",
        "exchange.py",
    ]
    return FuzzTarget(
        partial(requests.request, dialect), _numbered(partial(seeds.requests, dialect)), sources
    )


_MACHINES = ["core/failure.py", "machine/*.py", "translator/*.py"]
_ARGUMENTS = ["core/arguments.py", "core/argument_repair.py", "core/schema_types.py"]
_FAST_PATH = ["wire/fastpath/*.py", "translator/event_decoder.py", "dialects/*/stream_reader.py"]
_RECOVERY = ["recovery/*.py", "filters/joining.py", *_MACHINES]
_CONFIGURATION = ["server/config_file.py", "gateway/routing.py", "recovery/target.py", "profiles/profile.py"]

TARGETS = {
    **{f"{dialect}-stream": _stream(dialect) for dialect in DIALECTS},
    "fast-path": FuzzTarget(streams.splicers, _by_dialect(seeds.runs), _FAST_PATH),
    "recovery": FuzzTarget(streams.series, _by_dialect(seeds.series), _RECOVERY),
    **{f"{dialect}-request": _request(dialect) for dialect in DIALECTS},
    "growing": FuzzTarget(growing.next_body, growing.seeds, ["prefix_cache/*.py", "request/*.py"]),
    "framing": FuzzTarget(streams.framing, _numbered(seeds.framings), ["wire/*.py", "testing/recordings.py"]),
    "markup": FuzzTarget(texts.markup, _numbered(seeds.markup), ["filters/markup/*.py"]),
    "arguments": FuzzTarget(texts.arguments, _numbered(seeds.arguments), _ARGUMENTS),
    "configuration": FuzzTarget(texts.configuration, _numbered(seeds.configurations), _CONFIGURATION),
    "socket": FuzzTarget(
        state.socket, _numbered(partial(seeds.samples, "socket")), ["state/*.py", "server/websocket.py"]
    ),
    "relay": FuzzTarget(relay.events, _numbered(relay.seeds), ["gateway/*.py", "recovery/*.py"]),
    "captures": FuzzTarget(
        captures.capture, _numbered(captures.seeds), ["testing/captures/*.py", "testing/scrubbing.py"]
    ),
    "stored": FuzzTarget(state.stored, _numbered(state.store_contents), ["state/*.py"]),
}

if __name__ == "__main__":
    print(*TARGETS)
