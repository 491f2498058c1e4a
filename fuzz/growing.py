"""What must hold for any body that begins like one in the prefix cache."""

import json
from functools import cache

from fuzz.options import OPTION_BYTES, Options
from streamfsm import PrefixCache, convert_request, load_profile
from tests.prefix_cache.conversations import AGENTS, QUIRKS, result_of

_PROFILES = [load_profile("default").updated(quirk) for quirk in ({}, *QUIRKS)]


@cache
def _conversation(kind: type) -> tuple[bytes, bytes, list[bytes]]:
    """A body, the start that later ones must share, and how some of those go on."""
    agent = kind(0)
    agent.oddity, agent.text = 0, lambda: "é"
    history, fields = agent.opening(), agent.options()

    def body(*more: dict) -> bytes:
        sent = {"model": "m", agent.history: [*history, *more], **fields, **agent.varying()}
        return json.dumps(sent, separators=(",", ":")).encode()

    history += [item for _ in range(4) for item in agent.turn()]
    shared = body().partition(b'],"%b"' % next(iter(fields)).encode())[0]
    history += agent.turn()
    later = [body(agent.odd_item(), *agent.turn(), *agent.turn()) for _ in range(30)]
    return body(), shared, [each.removeprefix(shared) for each in (body(*agent.turn()), *later)]


def seeds() -> list[bytes]:
    return [
        (place + len(AGENTS) * number).to_bytes(OPTION_BYTES, "little") + rest
        for place, kind in enumerate(AGENTS)
        for number, rest in enumerate(_conversation(kind)[2])
    ]


def next_body(data: bytes) -> None:
    """It is converted as it is with no cache, and so is the body before it when that comes again."""
    options = Options(data)
    kind, settings = options.pick(*AGENTS), {"profile": options.pick(*_PROFILES), "raw_results": True}
    (first, shared, _), prefixes = _conversation(kind), PrefixCache()
    prefixes.convert(first, kind.dialect, **settings)
    padding = b" " * options.pick(0, 0, 0, 20_000)  # This makes it large enough to add to the cached turns.
    for body in (first, shared + padding + options.body, first):
        whole = result_of(convert_request, body, kind.dialect, settings)
        assert result_of(prefixes.convert, body, kind.dialect, settings) == whole
