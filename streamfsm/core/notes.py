"""The record of what a translation dropped or changed."""

from typing import Literal, NamedTuple

# What a request has lost, which a strict conversion refuses.
# `changed`: the nearest value was sent, or a schema is no longer enforced. `hosted_tool`: a tool that a
# provider runs was left out. `narrowed_tools`: the tools were cut down to express a choice. `force_relaxed`:
# the model could only be asked to call. `foreign_state`: another provider's signed reasoning was ignored.
Loss = Literal[
    "unknown_field", "dropped", "changed", "hosted_tool", "narrowed_tools", "force_relaxed", "foreign_state",
    "image_dropped", "search_unavailable",
]  # fmt: skip
# What was mended in a request, with no loss.
# `moved`: a result or a text was put beside its call. `missing_result`: a call got a stand-in result.
# `stray_result`: a result with no call became user text. `late_system`: a system message in the history
# became the user's. `repeated_force`: the last turn had already answered a forced choice. `defaulted`: a
# setting that the upstream needs was supplied. `continued`: a cut text was asked to go on. `stop_applied`:
# stop sequences are applied here. `truncated`: the oldest turns were left out, as the client allowed.
# `rerouted`: an earlier target could not take the request's size, image or search.
Repair = Literal[
    "moved", "missing_result", "stray_result", "call_id", "bad_arguments", "empty_turn", "added_turn",
    "late_system", "renamed_tool", "reasoning_dropped", "placeholder_signature", "repeated_force",
    "bad_unicode", "defaulted", "continued", "bad_result", "image_type", "json_asked", "stop_applied",
    "truncated", "rerouted",
]  # fmt: skip
# What befell an answer or its attempts.
# `call_withheld`: a call was not released. `call_repeated`: a copy was dropped. `call_changed` and
# `call_vetoed` are a filter's doing. `text_call`: a call that was written as text became a call, whereas
# `call_as_text`, `quoted_markup` and `unclosed_markup` stayed text. `cured`: a refused request was repaired
# and sent again. `cut_event`: the stream ended inside an event. `restarted`: the upstream began again.
# `text_differed`: a retry worded its text differently, and the first stands. `searched`: we searched the web.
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
