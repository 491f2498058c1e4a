"""What must hold for any file that is given to `streamfsm import`."""

from contextlib import suppress

from fuzz.capture_shapes import with_requests, without_requests
from fuzz.options import Options
from streamfsm.testing import Script
from streamfsm.testing.captures import read_captures
from streamfsm.testing.recordings import RecordingError, read_recording
from streamfsm.testing.scrubbing import scrubbed


def capture(data: bytes) -> None:
    """It is refused with a reason, or else each answer is a recording, scrubbed or not."""
    answers = []
    with suppress(RecordingError):
        answers = read_captures(Options(data).body)
    for answer in answers:
        if answer.body is not None:
            for each in answer, scrubbed(answer):
                assert read_recording([each.recording]).status == answer.status


def seeds() -> list[bytes]:
    stream = Script(["Hi"], calls=[("f", ['{"a":1}'])]).serve("chat").body
    return [*with_requests(stream).values(), *without_requests(stream).values()]
