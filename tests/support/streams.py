"""What the stream tests share: building upstream streams, running them, and reading the result."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from streamfsm import Translator, parse_events
from streamfsm.wire.fastpath import _pure

ROOT = Path(__file__).parents[2]
# Other people's recordings are an extra: see docs/testing.md.
CORPUS = Path(os.environ.get("STREAMFSM_CORPUS") or ROOT / "corpus")
DIALECTS = ["chat", "responses", "anthropic", "gemini"]
DONE = b"data: [DONE]\n\n"
COMPLETED = ("completed", None)
CUT = ("incomplete", "stream_truncated")
CAPPED = ("incomplete", "max_output_tokens")
BAD_CALL = ("failed", "invalid_tool_call")

try:
    from streamfsm.wire.fastpath import _compiled
except ImportError:
    _compiled = None

SPLICERS = {"pure": _pure.Splicer} | ({"compiled": _compiled.Splicer} if _compiled else {})
MODES = [*SPLICERS, "off"]


def corpus_files(pattern):
    """Other people's files are not the project's, so their tests are left out where they are absent."""
    files = [pytest.param(file, id=file.name) for file in sorted(CORPUS.glob(pattern))]
    return files or [pytest.param(None, marks=pytest.mark.corpus)]


def frame(payload, name=None, **dumps):
    data = json.dumps(payload, **{"separators": (",", ":"), "ensure_ascii": False} | dumps)
    return (f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode()


def chunk(delta=None, finish=None, choice=None, **top):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish, **(choice or {})}]
    return frame({"id": "c1", "model": "m", "choices": choices, **top})


def text(content, **rest):
    return chunk({"content": content}, **rest)


def thought(content, **rest):
    return chunk({"reasoning_content": content}, **rest)


def call(index=0, id=None, name=None, arguments=None, choice=None, **extra):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return chunk({"tool_calls": [{"index": index, "id": id, "function": function, **extra}]}, choice=choice)


def finish(reason="stop"):
    return chunk(finish=reason)


def usage(tokens_in, tokens_out, **more):
    return chunk(usage={"prompt_tokens": tokens_in, "completion_tokens": tokens_out, **more})


def error(message, code=None):
    return frame({"error": {"message": message, "code": code}})


def translator(upstream="chat", client="responses", mode=MODES[-2], **options):
    with mock.patch("streamfsm.translator.event_decoder.Splicer", SPLICERS.get(mode, _pure.Splicer)):
        return Translator(
            upstream, client, fast_path=mode != "off", clock=lambda: 7, new_id=lambda: "T", **options
        )


class Run:
    """Pieces fed one by one to a translator, which is then closed."""

    def __init__(self, *pieces, broke=None, **options):
        self.translator = t = translator(**options)
        self.output = b"".join(map(t.feed, pieces)) + (t.fail(broke) if broke else t.close())
        self.outcome = t.outcome
        self.ending = t.outcome.status, t.outcome.reason
        self.notes = [note.code for note in t.notes]

    @property
    def events(self):
        return parse_events(self.output)

    # The rest read Responses events.

    @property
    def names(self):
        return [event.type.removeprefix("response.") for event in self.events]

    @property
    def final(self):
        return self.events[-1].data["response"]

    def said(self, kind):
        return "".join(event.data["delta"] for event in self.events if event.type == f"response.{kind}.delta")

    @property
    def text(self):
        return self.said("output_text")

    @property
    def reasoning(self):
        return self.said("reasoning_summary_text")

    @property
    def released(self):
        """The calls that a client would run."""
        items = [event.data["item"] for event in self.events if event.type == "response.output_item.done"]
        return [item for item in items if "call_id" in item]

    @property
    def calls(self):
        return [(item["name"], item.get("arguments", item.get("input"))) for item in self.released]


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]
