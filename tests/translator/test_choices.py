"""Several choices within one dialect, each behind a gate of its own."""

import pytest

from streamfsm import Filter, RequestError, convert_request, parse_events
from tests.support.streams import DONE, call, chunk, text

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "n": 2, "stream": True}
SECOND = {"index": 1}
BOTH_FINISH = chunk(finish="stop") + chunk(finish="stop", choice=SECOND) + DONE


def answer(stream, **options):
    t = convert_request(ASK, "chat").translator(**options)
    return t, t.feed(stream) + t.close()


class Shout(Filter):
    held = ""

    def rewrite(self, text, kind):
        self.held += text
        return ""

    def flush(self, kind):
        held, self.held = self.held, ""
        return held.upper()


@pytest.mark.parametrize(("filters", "said"), [([], ["ac", "bd"]), ([Shout()], ["AC", "BD"])])
def test_every_choice_is_delivered(filters, said):
    stream = text("a") + text("b", choice=SECOND) + text("c") + text("d", choice=SECOND) + BOTH_FINISH
    t, frames = answer(stream, filters=filters)
    assert [(each["index"], each["message"]["content"]) for each in t.response()["choices"]] == [
        *enumerate(said)
    ]
    assert frames.count(DONE) == 1 and frames.count(b'"finish_reason":"stop"') == 2


@pytest.mark.parametrize("ending", [BOTH_FINISH, chunk(finish="stop") + DONE, chunk(finish="stop")])
def test_one_unfinished_choice_withholds_every_call(ending):
    t, frames = answer(call(0, "a", "sh", "{}") + call(0, "b", "sh", '{"cmd":"rm', choice=SECOND) + ending)
    assert t.outcome.status != "completed" and b'"sh"' not in frames
    assert "error" in parse_events(frames)[-1].data


def test_a_provider_that_gives_fewer_choices_leaves_a_note():
    t, _ = answer(text("a") + chunk(finish="stop") + DONE)
    assert (t.outcome.status, [note.code for note in t.notes]) == ("completed", ["output_dropped"])


def test_audio_is_delivered_within_chat():
    t = convert_request(ASK | {"n": 1, "modalities": ["text", "audio"]}, "chat").translator()
    pieces = [chunk({"audio": {"id": "a1", "data": data, "transcript": "Hi"}}) for data in ("AAAA", "BBBB")]
    frames = t.feed(b"".join(pieces) + chunk(finish="stop") + DONE)
    assert b"AAAA" in frames and t.response()["choices"][0]["message"]["audio"]["data"] == "AAAABBBB"


@pytest.mark.parametrize("fields", [{"n": 2}, {"n": 1, "modalities": ["audio"]}])
@pytest.mark.parametrize("upstream", ["responses", "anthropic", "gemini"])
def test_across_dialects_they_are_refused_before_they_are_billed(upstream, fields):
    with pytest.raises(RequestError):
        convert_request(ASK | fields, "chat", upstream)
