"""Whether a finished answer keeps the schemas that its client was promised. Only such answers load this."""

import msgspec

from streamfsm.core.arguments import normalise
from streamfsm.core.failure import UNUSABLE_CALL, Failure
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.schema_types import Schema
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import CallState
from streamfsm.machine.output import Output

INVALID_OUTPUT = "invalid_output"


def find_breach(attempt: Attempt, output: Output) -> Failure | None:
    strict = attempt.context.strict
    calls = [call for call in attempt.calls if call.state is not CallState.WITHHELD]
    for call in calls:
        if call.name and (schema := strict.get(call.name)):
            text = call.item.text.strip() or "{}"
            mended = normalise(text, attempt.context.schemas.get(call.name))
            if how := _breach(schema, mended[0] if mended else text, output):
                message = f"The upstream's call to {call.name[:80]!r} breaks its strict schema: {how} (502)."
                return Failure(UNUSABLE_CALL, message)
    if calls or "" not in strict or output.text_of("refusal"):
        return None
    how = _breach(strict[""], attempt.sink.text_so_far(), output)
    # A model may say what it is doing before it answers, in a message of its own.
    texts = [item for item in output.model_items() if item.kind == "text"]
    if how and (len(texts) < 2 or _breach(strict[""], texts[-1].text, output)):
        return Failure(INVALID_OUTPUT, f"The upstream's answer breaks its strict schema: {how} (502).")
    return None


def _breach(schema: Schema, text: str, output: Output) -> str | None:
    from streamfsm.core.schema_validation import Unchecked, first_breach

    try:
        value = msgspec.json.decode(text)
    except JSON_ERRORS:
        return "it is not JSON"
    try:
        return first_breach(schema, value, len(text))
    except Unchecked:
        output.note("$", "schema_unchecked", "A strict schema is malformed, remote or too slow to check.")
        return None
