"""Finish reasons, in every dialect's spelling. Gateways pass one dialect's on in another's stream."""

from streamfsm.core.failure import SERVER_ERROR
from streamfsm.machine.answer import CLEAN, FILTERED, LENGTH, PAUSED

GAVE_UP = SERVER_ERROR
NO_REASON = ""

_SPELLINGS = {
    NO_REASON: "null none unspecified finish_reason_unspecified",  # a null that went through str()
    CLEAN: "stop tool_calls function_call stop_sequence end_turn tool_use eos eos_token",
    LENGTH: """length max_length max_tokens max_output_tokens max_completion_tokens max_new_tokens
        model_length token_limit context_length model_context_window_exceeded continuation""",
    FILTERED: """content_filter content_filtered sensitive safety recitation language blocklist spii
        prohibited_content guardrail_intervened refusal model_armor escalation image_safety
        image_recitation image_prohibited_content""",
    PAUSED: "pause_turn compaction",
    GAVE_UP: """error failed failure server_error engine_error internal_error network_error error_limit
        insufficient_system_resource abort aborted cancelled canceled interrupted timeout time_limit
        server_timeout repetition schema_enforcement_failed malformed_function_call malformed_response
        malformed_tool_use malformed_model_output unexpected_tool_call too_many_tool_calls
        missing_thought_signature pup_limited_disabled no_image image_other other""",
}
_MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words.split()}


def meaning_of(reason: str) -> str | None:
    """None for a reason on no list. Some providers add an explanation after a colon."""
    meaning = _MEANINGS.get(reason)
    if meaning is None:
        word = reason.lower().partition(":")[0].strip()
        return _MEANINGS.get(word) if word else NO_REASON
    return meaning
