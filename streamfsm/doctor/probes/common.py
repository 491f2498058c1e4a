"""What the topics share."""

from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Grade, ProbeResult

TOKEN_CAP = 1024  # room for a model that thinks first
ANSWER = "answer"

YES = ProbeResult(Grade.YES)
TAKEN = None  # no judge: any answer is a pass
CAPPED = ProbeResult(Grade.UNSURE, "the answer reached the token cap")
REFUSED, WRONG = (Grade.REFUSED,), (Grade.WRONG,)
FAILED = REFUSED + WRONG


def ask(text: str, *more: Json, **fields: object) -> Json:
    return {
        "input": [{"role": "user", "content": [{"type": "input_text", "text": text}, *more]}],
        "max_output_tokens": TOKEN_CAP,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        **fields,
    }
