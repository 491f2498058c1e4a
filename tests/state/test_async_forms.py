"""The async methods of `Resolver` and `Resolved`, which only embedders call."""

import json

import anyio
import pytest

from streamfsm import Translator, parse_events
from streamfsm.state import Resolver
from streamfsm.store import open_store
from tests.support.rig import DONE, STOP, chunk

ANSWER = chunk(content="Forty-two.") + STOP + DONE


@pytest.mark.parametrize("stream", [True, False])
def test_an_answer_is_saved_served_and_continued(tmp_path, stream):
    async def main():
        resolver, translator = Resolver(open_store(tmp_path / "db")), Translator()
        resolved = await resolver.aresolve({"model": "m", "input": "How many?", "stream": stream})
        frames = translator.feed(ANSWER)
        if stream:
            response = list(parse_events(await resolved.afeed(frames)))[-1].data["response"]
        else:
            response = json.loads(await resolved.afinish(translator.response()))
        stored = await resolver.aserve("GET", f"/responses/{response['id']}")
        assert stored["output"][0]["content"][0]["text"] == "Forty-two."
        later = await resolver.aresolve({"model": "m", "input": "Why?", "previous_response_id": stored["id"]})
        assert later.body.index(b"How many?") < later.body.index(b"Forty-two.") < later.body.index(b"Why?")

    anyio.run(main)


def test_a_compaction_is_concluded():
    async def main():
        resolved = await Resolver(None).aresolve({"model": "m", "input": "A long story."}, "compact")
        while resolved.summary_request():
            resolved.take_summary(200, Translator().feed(ANSWER))
        assert json.loads(await resolved.aconclude())["output"][-1]["type"] == "compaction"

    anyio.run(main)
