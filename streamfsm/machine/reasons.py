"""Finish reasons, in every dialect's spelling. Gateways pass one dialect's on in another's stream."""

import re

from streamfsm.core.failure import SERVER_ERROR, TRUNCATED
from streamfsm.machine.output import CLEAN, FILTERED, LENGTH, PAUSED

CALLED = "tool_calls"
GAVE_UP = SERVER_ERROR
NO_REASON = ""

_SPELLINGS = {
    NO_REASON: "null none unspecified finish_reason_unspecified",  # A null that went through str().
    CLEAN: "stop stop_sequence end_turn eos eos_token",
    CALLED: "tool_calls function_call tool_use",
    LENGTH: """length max_length max_tokens max_output_tokens max_completion_tokens max_new_tokens
        model_length token_limit context_length model_context_window_exceeded continuation""",
    FILTERED: """content_filter content_filtered sensitive safety recitation language blocklist spii
        prohibited_content guardrail_intervened refusal model_armor escalation image_safety
        image_recitation image_prohibited_content""",
    PAUSED: "pause_turn compaction",
    TRUNCATED: TRUNCATED,
    GAVE_UP: """insufficient_system_resource time_limit repetition unexpected_tool_call too_many_tool_calls
        missing_thought_signature pup_limited_disabled no_image image_other other""",
}
_MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words.split()}

# No list can hold every error's name, so any reason with one of these words is taken for a failure.
_FAILURE_WORDS = (
    "error|exception|fail|abort|cancel|interrupt|time.?out|timed.out|deadline|overload|unavailable"
    "|rate.?limit|exhausted|quota|disconnect|malformed"
)


def meaning_of(reason: str) -> str | None:
    """What a finish reason means, or None if that is unknown. Some providers explain it after a colon."""
    meaning = _MEANINGS.get(reason)
    if meaning is not None:
        return meaning
    word = reason.lower().partition(":")[0].strip()
    if not word:
        return NO_REASON
    return _MEANINGS.get(word, GAVE_UP if re.search(_FAILURE_WORDS, word) else None)
