"""Names that the readers and the writers of Responses share."""

from typing import Any

# The built-in tools that a client runs, with the field of their calls that says what to do.
ACTIONS = {"apply_patch": "operation", "shell": "action"}

# Under this key, an item that is sent whole carries to the writer the events that told of its progress.
PROGRESS = "\0events"
# Under this key, the unknown fields of an item hold those of its one part.
PART = "\0part"

# Every field that the openai SDK or the Open Responses schema requires, and that a request may set.
SETTINGS: dict[str, Any] = {
    "instructions": None,
    "previous_response_id": None,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
    "reasoning": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "store": False,
    "background": False,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}
