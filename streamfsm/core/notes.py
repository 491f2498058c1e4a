"""The record of what a translation dropped or changed."""

from typing import Literal, NamedTuple

# What a request has lost, which a strict conversion refuses.
Loss = Literal[
    "unknown_field", "dropped", "changed", "hosted_tool", "narrowed_tools", "force_relaxed", "foreign_state",
    "image_dropped", "search_unavailable",
]  # fmt: skip
# What was mended in a request, with no loss.
Repair = Literal[
    "moved", "missing_result", "stray_result", "call_id", "bad_arguments", "empty_turn", "added_turn",
    "late_system", "renamed_tool", "reasoning_dropped", "placeholder_signature", "repeated_force",
    "bad_unicode", "defaulted", "continued", "bad_result", "image_type", "json_asked", "stop_applied",
    "truncated", "rerouted",
]  # fmt: skip
# What befell an answer or its attempts.
AnswerNote = Literal[
    "arguments_normalised", "at_token_cap", "call_as_text", "call_changed", "call_repeated", "call_vetoed",
    "call_withheld", "cured", "cut_event", "empty_arguments", "empty_output", "fence_removed",
    "filter_failed", "invalid_arguments", "lone_surrogate", "name_changed", "nameless_call", "output_dropped",
    "quoted_markup", "refusal_as_text", "restarted", "retried", "schema_unchecked", "searched", "text_call",
    "text_differed", "thoughts_withheld", "unclosed_markup", "unknown_event", "unknown_finish",
]  # fmt: skip
NoteCode = Loss | Repair | AnswerNote


class Note(NamedTuple):
    """One thing dropped or changed: where it was, a stable code, and a sentence for people."""

    path: str
    code: NoteCode
    message: str
