"""Whether the model goes on from the start of an answer, and how it must be asked."""

from collections.abc import Mapping

import msgspec

from streamfsm.launch.doctor.probes.calls import TOOLS, has_tools
from streamfsm.launch.doctor.probes.common import CAPPED, FAILED, REFUSED, TAKEN, YES, ask
from streamfsm.launch.doctor.terms import Grade, Heard, Json, Mark, Mend, Probe, Topic
from streamfsm.request.profile import Prefill, Profile

_REPEAT = ask("Repeat this sentence: The quick brown fox jumps over the lazy dog.")
_BEGUN = "Very well, here it is: The quick brown fox"  # a model that starts afresh will not begin so
_ECHOED = Mark(Grade.YES, "it sends the start back")
_PREFILL_MENDS = (
    Mend(FAILED, "with `prefix`", {"prefill": {"message": {"prefix": True}}}),
    Mend(FAILED, "with `partial`", {"prefill": {"message": {"partial": True}}}),
    Mend(
        FAILED,
        "with `continue_final_message`",
        {"prefill": {"body": {"continue_final_message": True, "add_generation_prompt": False}}},
    ),
)


def _continues(heard: Heard) -> Mark:
    if heard.text.removeprefix(_BEGUN).lstrip().startswith("jump"):
        return _ECHOED if heard.text.startswith(_BEGUN) else YES
    return CAPPED if heard.is_capped and not heard.text else Mark(Grade.WRONG, "it starts afresh")


def _settle_prefill(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grade = marks["prefill"].grade
    if grade is Grade.YES:
        prefill, echoes = profile.prefill or Prefill(), _ECHOED.remark in marks["prefill"].remark
        if prefill.echoes == echoes and profile.prefill:
            return {}
        return {"prefill": msgspec.to_builtins(prefill) | {"echoes": echoes}}
    return {} if grade is Grade.UNSURE else {"prefill": False}


def _not_with_tools(profile: Profile, heard: Heard) -> Json:
    return {"prefill": msgspec.to_builtins(profile.prefill) | {"with_tools": False}}


TOPICS = (
    Topic(
        "prefill",
        (
            Probe(
                "prefill",
                _REPEAT,
                _continues,
                "prefi|assistant",
                lambda profile: {} if profile.prefill else {"prefill": {}},
                _PREFILL_MENDS,
                _BEGUN,
            ),
        ),
        _settle_prefill,
    ),
    Topic(
        "...beside tools",
        (
            Probe(
                "prefill with tools",
                _REPEAT | {"tools": TOOLS},
                TAKEN,
                "prefi",
                mends=(Mend(REFUSED, "by an exact repeat instead", _not_with_tools, only_chat=False),),
                continuing=_BEGUN,
            ),
        ),
        needs=lambda profile, marks: has_tools(profile, marks) and profile.prefill is not None,
    ),
)
