"""Whether the model answers at all, and what its stream is like."""

from itertools import pairwise

from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Grade, Probe, ProbeGroup, ProbeResponse, ProbeResult, Workaround
from streamfsm.doctor.probes.common import ANSWER, REFUSED, TAKEN, WRONG, YES, ask

_COUNT = ask("Write the numbers from one to ten in words, and nothing else.")
_NO_USAGE: Json = {"stream_usage": False}
_STREAM_WORKAROUNDS = tuple(
    Workaround(REFUSED, " and ".join(remarks), fields)
    for remarks, fields in (
        (["without stream_options"], _NO_USAGE),
        *(
            ([f"with {field}", *also], {"max_tokens_field": field} | usage)
            for also, usage in (([], {}), (["without stream_options"], _NO_USAGE))
            for field in ("max_completion_tokens", "max_tokens")
        ),
    )
)


def _ends(response: ProbeResponse) -> ProbeResult:
    if response.outcome.status == "completed" or response.is_capped:
        return YES
    return ProbeResult(Grade.WRONG, response.outcome.message)


def _has_usage(response: ProbeResponse) -> ProbeResult:
    usage = response.outcome.usage
    return (
        YES
        if usage and usage.input_tokens
        else ProbeResult(Grade.WRONG, "clients can't tell when to compact")
    )


def _is_incremental(response: ProbeResponse) -> ProbeResult:
    deltas = response.deltas
    if len(deltas) > 2 and all(b.startswith(a) and len(b) > len(a) for a, b in pairwise(deltas)):
        return ProbeResult(Grade.WRONG, "each repeats the text so far")
    return YES


GROUPS = (
    ProbeGroup(
        "answers",
        (Probe(ANSWER, _COUNT, TAKEN, "stream_options|max_.*tokens", workarounds=_STREAM_WORKAROUNDS),),
    ),
    ProbeGroup("stream ends properly", (Probe("ends", _COUNT, _ends, resends=False),)),
    ProbeGroup(
        "stream carries usage",
        (
            Probe(
                "usage",
                _COUNT,
                _has_usage,
                workarounds=(Workaround(WRONG, "when asked", {"stream_usage": True}),),
                resends=False,
            ),
        ),
    ),
    ProbeGroup(
        "deltas are new text",
        (
            Probe(
                "deltas",
                _COUNT,
                _is_incremental,
                workarounds=(
                    Workaround(WRONG, "once repeats are dropped", {"cumulative_text": True}, resends=False),
                ),
                resends=False,
            ),
        ),
    ),
)
