"""What must hold for any file that is given to `streamfsm import`."""

from contextlib import suppress

from fuzz.options import Options
from streamfsm.testing.captures import read_captures
from streamfsm.testing.recordings import RecordingError, read_recording
from streamfsm.testing.scrubbing import scrubbed
from tests.support.rig import CALLING, HEL
from tests.testing.captures import with_requests, without_requests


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
    return [*with_requests(HEL + CALLING).values(), *without_requests(HEL + CALLING).values()]
