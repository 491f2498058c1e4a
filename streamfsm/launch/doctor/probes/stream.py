"""Whether the model answers at all, and what its stream is like."""

from itertools import pairwise

from streamfsm.launch.doctor.probes.common import ANSWER, REFUSED, TAKEN, WRONG, YES, ask
from streamfsm.launch.doctor.terms import Grade, Heard, Json, Mark, Mend, Probe, Topic

_COUNT = ask("Write the numbers from one to ten in words, and nothing else.")
_NO_USAGE: Json = {"stream_usage": False}
_STREAM_MENDS = tuple(
    Mend(REFUSED, " and ".join(remarks), fields)
    for remarks, fields in (
        (["without stream_options"], _NO_USAGE),
        *(
            ([f"with {field}", *also], {"max_tokens_field": field} | usage)
            for also, usage in (([], {}), (["without stream_options"], _NO_USAGE))
            for field in ("max_completion_tokens", "max_tokens")
        ),
    )
)


def _ends(heard: Heard) -> Mark:
    if heard.outcome.status == "completed" or heard.is_capped:
        return YES
    return Mark(Grade.WRONG, heard.outcome.message)


def _has_usage(heard: Heard) -> Mark:
    usage = heard.outcome.usage
    return YES if usage and usage.input_tokens else Mark(Grade.WRONG, "clients can't tell when to compact")


def _is_incremental(heard: Heard) -> Mark:
    deltas = heard.deltas
    if len(deltas) > 2 and all(b.startswith(a) and len(b) > len(a) for a, b in pairwise(deltas)):
        return Mark(Grade.WRONG, "each repeats the text so far")
    return YES


TOPICS = (
    Topic("answers", (Probe(ANSWER, _COUNT, TAKEN, "stream_options|max_.*tokens", mends=_STREAM_MENDS),)),
    Topic("stream ends properly", (Probe("ends", _COUNT, _ends, resends=False),)),
    Topic(
        "stream carries usage",
        (
            Probe(
                "usage",
                _COUNT,
                _has_usage,
                mends=(Mend(WRONG, "when asked", {"stream_usage": True}),),
                resends=False,
            ),
        ),
    ),
    Topic(
        "deltas are new text",
        (
            Probe(
                "deltas",
                _COUNT,
                _is_incremental,
                mends=(Mend(WRONG, "once repeats are dropped", {"cumulative_text": True}, resends=False),),
                resends=False,
            ),
        ),
    ),
)
