"""Whether the model goes on from the start of an answer, and how it must be asked."""

from collections.abc import Mapping

import msgspec

from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Grade, Probe, ProbeGroup, ProbeResponse, ProbeResult, Workaround
from streamfsm.doctor.probes.calls import TOOLS, has_tools
from streamfsm.doctor.probes.common import CAPPED, FAILED, REFUSED, TAKEN, YES, ask
from streamfsm.profiles import Prefill, Profile

_REPEAT = ask("Repeat this sentence: The quick brown fox jumps over the lazy dog.")
_BEGUN = "Very well, here it is: The quick brown fox"  # a model that starts afresh will not begin so
_ECHOED = ProbeResult(Grade.YES, "it sends the start back")
_PREFILL_WORKAROUNDS = (
    Workaround(FAILED, "with `prefix`", {"prefill": {"message": {"prefix": True}}}),
    Workaround(FAILED, "with `partial`", {"prefill": {"message": {"partial": True}}}),
    Workaround(
        FAILED,
        "with `continue_final_message`",
        {"prefill": {"body": {"continue_final_message": True, "add_generation_prompt": False}}},
    ),
)


def _continues(response: ProbeResponse) -> ProbeResult:
    if response.text.removeprefix(_BEGUN).lstrip().startswith("jump"):
        return _ECHOED if response.text.startswith(_BEGUN) else YES
    return (
        CAPPED if response.is_capped and not response.text else ProbeResult(Grade.WRONG, "it starts afresh")
    )


def _prefill_taken(profile: Profile, results: Mapping[str, ProbeResult]) -> Json:
    grade = results["prefill"].grade
    if grade is Grade.YES:
        prefill, echoes = profile.prefill or Prefill(), _ECHOED.remark in results["prefill"].remark
        if prefill.echoes == echoes and profile.prefill:
            return {}
        return {"prefill": msgspec.to_builtins(prefill) | {"echoes": echoes}}
    return {} if grade is Grade.UNSURE else {"prefill": False}


def _not_with_tools(profile: Profile, response: ProbeResponse) -> Json:
    return {"prefill": msgspec.to_builtins(profile.prefill) | {"with_tools": False}}


GROUPS = (
    ProbeGroup(
        "prefill",
        (
            Probe(
                "prefill",
                _REPEAT,
                _continues,
                "prefi|assistant",
                lambda profile: {} if profile.prefill else {"prefill": {}},
                _PREFILL_WORKAROUNDS,
                _BEGUN,
            ),
        ),
        _prefill_taken,
    ),
    ProbeGroup(
        "...beside tools",
        (
            Probe(
                "prefill with tools",
                _REPEAT | {"tools": TOOLS},
                TAKEN,
                "prefi",
                workarounds=(
                    Workaround(REFUSED, "by an exact repeat instead", _not_with_tools, only_chat=False),
                ),
                continuing=_BEGUN,
            ),
        ),
        needs=lambda profile, results: has_tools(profile, results) and profile.prefill is not None,
    ),
)
