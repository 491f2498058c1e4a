"""Test your own code against a recorded answer, whole and broken: pytest examples/replay_in_pytest.py

It needs httpx. docs/ci.md sets a whole repository up.
"""

from pathlib import Path

import httpx
import pytest

from streamfsm import parse_events
from streamfsm.adapters import translate
from streamfsm.testing import replay

RECORDING = Path(__file__).parent / "recordings" / "tool-call.sse"
BEFORE_THE_FINISH = RECORDING.read_bytes().rindex(b'"tool_calls"')


def calls_to_run(base_url):
    """Stands for the code under test."""
    with httpx.stream("POST", f"{base_url}/chat/completions", json={"stream": True}, timeout=1) as answer:
        events = parse_events(b"".join(translate(answer)))
    done = [event.data["item"] for event in events if event.type == "response.output_item.done"]
    return [item for item in done if item["type"] == "function_call"]


def test_a_whole_answer_releases_its_call():
    with replay(RECORDING) as url:
        assert calls_to_run(url)


@pytest.mark.parametrize("fault", ["cut", "reset", "stall"])
def test_a_broken_answer_releases_none(fault):
    with replay(RECORDING, **{fault: BEFORE_THE_FINISH}) as url:
        assert calls_to_run(url) == []
