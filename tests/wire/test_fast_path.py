"""The fast path must hit where it should, and nothing may fool it."""

import json
import os
import re
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import Limits, Translator, check_stream, parse_events
from streamfsm.core.context import Context, ToolRef
from streamfsm.wire.fastpath import Template
from tests.support.streams import (
    DIALECTS,
    DONE,
    MODES,
    SPLICERS,
    Run,
    call,
    chunk,
    finish,
    frame,
    text,
    thought,
)

WORDS = [f' w{n}\n"é\U0001f389' for n in range(30)]


def logprobs_of(word, value):
    entry = {"token": word, "logprob": value, "bytes": list(word.encode())}
    return {"content": [entry | {"top_logprobs": [entry, entry]}], "refusal": None}


def agree(*pieces, **options):
    runs = [Run(*pieces, mode=mode, **options) for mode in MODES]
    assert len({(run.output, run.outcome, *run.notes) for run in runs}) == 1
    assert len({run.translator.fast_path_hits for run in runs[:-1]}) == 1
    return runs[0]


def armed(*pieces, **options):
    """Agreement proves nothing unless the fast path was in use."""
    assert agree(*pieces, **options).translator.fast_path_hits


@pytest.mark.skipif(not os.environ.get("CI"), reason="only CI is sure to have a compiler")
def test_ci_has_the_compiled_splicer():
    assert "compiled" in SPLICERS


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [None, 1, 97, 4096])
def test_lines_and_blocks_hit_as_whole_frames_do(size, line_end):
    frames = [*map(text, WORDS), *map(thought, WORDS), finish("stop"), DONE]
    body = b"".join(frames).replace(b"\n", line_end)
    pieces = [body[at : at + size] for at in range(0, len(body), size)] if size else body.splitlines(True)
    cut, whole = agree(*pieces), agree(*frames)
    assert (cut.output, cut.translator.fast_path_hits) == (whole.output, 58)


@pytest.mark.parametrize("size", [1, 2000, 7900, 8100, 8200, 30_000])
def test_frames_of_any_size_are_written_whole_and_in_order_from_one_feed(size):
    deltas = ["w" * 200_000, "a", *(each for n in range(4) for each in (str(n) * size, "b", "c"))]
    frames = [*map(text, deltas), finish(), DONE]
    run = agree(b"".join(frames))
    assert run.output == agree(*frames).output and run.translator.fast_path_hits > 6


def test_a_subclass_sees_every_feed():
    class Counting(Translator):
        fed = 0

        def feed(self, data):
            self.fed += 1
            return super().feed(data)

    t = Counting()
    assert all(t.feed(text("a")) for _ in range(5))
    assert (t.fed, t.fast_path_hits) == (5, 4)


@pytest.mark.parametrize(
    ("pure", "said"), [("1", "pure Python"), ("", "compiled" if "compiled" in SPLICERS else "pure Python")]
)
def test_version_says_which_twin_is_in_use(pure, said):
    command = [sys.executable, "-m", "streamfsm", "--version"]
    assert f"({said} fast path, " in subprocess.check_output(
        command, env=os.environ | {"STREAMFSM_PURE": pure}, text=True
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda n, word: text(word),
        lambda n, word: thought(word),
        lambda n, word: call(0, "a", "f", word),
        lambda n, word: text(word, obfuscation="x" * (n % 7)),
        lambda n, word: text(word, choice={"text": word}),
        lambda n, word: thought(word, choice={"logprobs": logprobs_of(word, -n / 7)}),
        lambda n, word: call(0, "a", "f", word, choice={"logprobs": logprobs_of(word, -n * 1e-9)}),
        lambda n, word: thought(word, choice={"logprobs": logprobs_of(word, -n)}).replace(b'":', b'": '),
        lambda n, word: text(word, created=1790000000 + n),
        lambda n, word: text(word).replace(b"{", b'{"created": %d,' % (1790000000 + n // 3), 1),
        lambda n, word: text(word, usage={"prompt_tokens": 5, "completion_tokens": 1 + 9 * n}),
        lambda n, word: text(word).replace(b"\n\n", b"\r\n\r\n"),
        lambda n, word: text(word).replace(b"\n\n", b"\r\n\r\n" if n % 2 else b"\n\n"),
        lambda n, word: text(word, usage={"prompt_tokens": 5, "total_tokens": n + 1})[:-2] + b"\r\n\r\n",
        lambda n, word: text(word).replace(b'":', b'": '),
        lambda n, word: text(word) + b": still here\n\n",
        lambda n, word: text(word) + text("other", choice={"index": 1}) + chunk({"content": ""}),
    ],
)
def test_a_repeated_envelope_hits(make):
    assert agree(*map(make, range(30), WORDS), DONE).translator.fast_path_hits >= 28


@pytest.mark.parametrize("between", [{"delta": {}}, {"index": 1}], ids=["empty", "another choice"])
@pytest.mark.parametrize(
    "figures",
    [
        lambda n: {"usage": {"prompt_tokens": n}},
        lambda n: {"usage": {"cost": n}},
        lambda n: {"x_groq": {"usage": {"prompt_tokens": n}}},
        lambda n: {"choice": {"usage": {"prompt_tokens": n}}},
        lambda n: {"citations": [f"https://example.com/{n}"]},
    ],
    ids=["usage", "cost", "Groq's usage", "a choice's usage", "sources"],
)
def test_figures_between_deltas_give_way_to_the_later_deltas_own(figures, between):
    other = figures(7)
    other["choice"] = other.get("choice", {}) | between
    first, last = ([text(word, **figures(1)) for word in words] for words in ("ab", "cd"))
    for mode in MODES:
        interrupted = Run(*first, chunk(**other), *last, finish(), mode=mode)
        plain = Run(*first, *last, finish(), mode=mode)
        assert (interrupted.output, interrupted.translator.cost) == (plain.output, plain.translator.cost)


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("upstream", DIALECTS)
def test_every_pair_hits(upstream, client):
    stream = Run(*map(text, WORDS), finish(), client=upstream).output
    assert agree(stream, upstream=upstream, client=client).translator.fast_path_hits == 29


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b'"',
        b"\\",
        b'x","refusal":"no',
        b'x"},"finish_reason":"length","y":{"z":"',
        b"\t",
        b"\0",
        b"\\x",
        b"\xff",
        b"\xc0\xaf",
        b"\xed\xa0\x80",
        b"\xf4\x90\x80\x80",
        b"\xe2\x82",
        b"\\ud83c",
        b"\\u0041",
        b"\\/",
        b"</think>",
        b"<",
        b"\\u003c/think>",
        b"x\n\ndata: [DONE]\n\n",
        b"\r",
    ],
)
@pytest.mark.parametrize("lead", ["a", "<think>"])
def test_no_delta_fools_it(raw, lead):
    armed(text(lead), text("b"), text("c"), text("d"), text("@").replace(b"@", raw), text("/think>"), DONE)


@pytest.mark.parametrize(
    "pieces",
    [
        # The delta is spelled with an escape, and only an ignored copy of it is spelled plainly.
        [
            text("a", choice={"text": copy}).replace(b'"content":"a"', rb'"content":"\u0061"')
            for copy in "aabc"
        ],
        [text(word, **{word: {"message": "x"}}) for word in ("a", "b", "c", "error")],
        [text(word, finish=word) for word in ("null", "null", "null", "length")],
        [text(word) for word in ("content", "m", ",", ":", "c1", "x")],
        [chunk({"content": "a", "reasoning": word}) for word in "aabc"],
        [text("a", choice={"text": copy}) for copy in "aaab"],
        [chunk({"content": [{"text": "a"}, {"text": word}]}) for word in "aabc"],
        [text("a", usage={"prompt_tokens": 1, "completion_tokens": n}) for n in (1, 2, 3, 0, 0)],
        [call(0, "a", "f", "1"), call(1, "b", "f", "2"), text("x"), *[call(0, None, None, "3")] * 4],
        [text(word, choice={"logprobs": logprobs_of(word, -1)}) for word in "aabc"],
        [text("a", choice={"logprobs": each}) for each in [{"content": []}] * 3 + [logprobs_of("a", -1)]],
        [text("a"), *[call(0, "a", "f", "1", choice={"logprobs": logprobs_of("1", -1)})] * 4],
        [
            thought("a", usage=each, choice={"logprobs": each})
            for each in ({"tokens": 1, "prompt_tokens": n} for n in (1, 1, 2, 3))
        ],
        [call(0, "a", "f", "{").replace(b'"c1"', b'{"created":%d}' % n) for n in (1, 2, 2, 3, 4)],
        # A counter that is part of a float.
        [text("a", usage={"completion_tokens": "@"}).replace(b'"@"', b"%de308" % n) for n in (1, 1, 9)],
        # A delta that is joined from pieces.
        [
            text([{"type": "thinking", "thinking": [["a", "b"]], "summary": word}])
            for word in ("ab", "c", "d")
        ],
        # A copy of the delta in state that is kept.
        [
            chunk({"reasoning": w, "reasoning_details": [{"type": "reasoning.text", "content": w}]})
            for w in "abc"
        ],
        [*(text("a", obfuscation=pad) for pad in "xyz"), text("a", obfuscation="x", error="no")],
    ],
)
def test_no_envelope_fools_it(pieces):
    agree(*pieces, DONE)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), st.binary(max_size=3)), min_size=1, max_size=3)
)
def test_no_damage_to_a_frame_fools_it(edits):
    good = text("héllo", obfuscation="pad", usage={"prompt_tokens": 3, "completion_tokens": 17})
    damaged = bytearray(good)
    for at, size, new in edits:
        damaged[at % len(good) : at % len(good) + size] = new
    armed(good, good, good, bytes(damaged), good, DONE)


@settings(max_examples=500)
@given(
    st.lists(
        st.tuples(st.integers(0, 250), st.integers(0, 2), st.text('{}[]",:\\u0-.e+n \n', max_size=3)),
        max_size=2,
    ),
    st.sampled_from([8, 200]),
)
def test_no_damage_to_unread_logprobs_fools_it(edits, max_depth):
    def framed(value):
        return thought("a", choice={"logprobs": "@"}).replace(b'"@"', value.encode())

    good = damaged = json.dumps(logprobs_of('é"', -1.5e-7))
    for at, size, new in edits:
        damaged = damaged[:at] + new + damaged[at + size :]
    agree(
        *[framed('{"tokens":[]}')] * 3,
        framed(damaged),
        framed(good),
        DONE,
        limits=Limits(max_depth=max_depth),
    )


@pytest.mark.parametrize(
    "values",
    [
        (0, b"", b"a"),
        (2**63 - 1, b"%b\0", bytearray(b"b")),
        (2**64, b"a", b"b"),
        (-12, b"a", memoryview(b"b")),
        (True, b"a", b"b"),
        (1.9, b"a", b"b"),
    ],
)
def test_a_template_is_filled_as_bytes_are(values):
    text = b"%d <%b>%b"
    assert Template(text) % values == text % values
    assert Template(b"%x%b") % (int(values[0]), b"") == b"%x" % int(values[0])
    for wrong in (values[:2], (*values[:2], "text"), values[::-1], None):
        with pytest.raises(TypeError):
            Template(text) % wrong


@pytest.mark.parametrize("size", [60_000, 70_000])
@pytest.mark.parametrize("ending", ["stop", "length"])
def test_long_texts_stand_whole_in_every_event(size, ending):
    words = [f'{n}"\0é' * (size // 12) for n in range(3)]
    arguments = json.dumps({"a": words[2]})
    pieces = thought(words[0]), text(words[1]), call(0, "a", "f", arguments), finish(ending), DONE
    run = agree(*pieces, calls="streamed")
    *events, last = parse_events(run.output)
    reasoning, message, called = last.data["response"]["output"]
    assert (reasoning["summary"][0]["text"], message["content"][0]["text"]) == (words[0], words[1])
    assert called["arguments"] == arguments
    closed = [event.data["item"] for event in events if event.type == "response.output_item.done"]
    assert closed == [reasoning, message, called][: 3 if ending == "stop" else 2]
    assert not check_stream(run.output)


@pytest.mark.parametrize(
    ("value", "hits"),
    [
        (b'{"token":"\xff"}', 1),
        (b'{"token":1e999}', 1),
        (b'{"token":"%b"}' % (b"a" * 65_000), 1),
        (b'{"token":"%b"}' % (b"a" * 66_000), 0),
        (b'{"token":"\\ud83c"}', 0),
        (b'{"token":[[]]}', 0),
        (b'{"token":[1,]}', 0),
        (b'{"token":1.}', 0),
        (b'{"a":[{"a":[{"a":[{"a":1}]}]}]}', 0),
        (b'{},"finish_reason":"length"', 0),
    ],
    ids=range(10),
)
def test_only_plain_logprobs_are_passed_over(value, hits):
    framed = thought("a", choice={"logprobs": "@"})
    pieces = [framed.replace(b'"@"', each) for each in (b'{"tokens":[]}', value)]
    assert agree(*pieces, DONE).translator.fast_path_hits == hits


@pytest.mark.parametrize("client", DIALECTS)
def test_a_model_that_is_named_late_reaches_the_frames_after_it(client):
    unnamed = text("a", model="")
    agree(*[unnamed] * 4, chunk(), *[unnamed] * 4, DONE, client=client)


@pytest.mark.parametrize("between", [b"", chunk({"content": ""})])
def test_a_provider_that_always_misses_is_rarely_learned_from(between):
    runs = []

    class Counted(SPLICERS["pure"]):
        def arm(self, literals, *rest):
            runs.append(literals)
            super().arm(literals, *rest)

    pieces = [frame({"n": n, "choices": [{"delta": {"content": "a"}}]}) + between for n in range(1000)]
    with mock.patch.dict(SPLICERS, pure=Counted):
        run = Run(*pieces, DONE, mode="pure")
    assert (run.text, run.translator.fast_path_hits) == ("a" * 1000, 0)
    assert 0 < len(set(map(id, runs))) < 25


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "respell",
    [
        lambda data: re.sub("[^\0-\x7f]+", lambda match: json.dumps(match[0])[1:-1], data.decode()).encode(),
        lambda data: data.replace("é".encode(), b"\\u00E9").replace(b" w", b"\\u0020\\u0077"),
        lambda data: data.replace(b"\\n", b"\\u000a").replace(b'\\"', b"\\u0022"),
    ],
)
def test_escapes_are_written_as_the_general_path_writes_them(respell, client):
    run = agree(*(respell(text(word)) for word in WORDS), DONE, client=client)
    assert (run.output, run.translator.fast_path_hits) == (
        Run(*map(text, WORDS), DONE, client=client).output,
        29,
    )


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            ["\\u", "d83c", "DF89", "0000", "001f", "007f", "07ff", "0800", "ffff", "005c", "\\", "/", "x"]
        ),
        max_size=6,
    )
)
def test_no_escape_fools_it(pieces):
    armed(text("a"), text("b"), text("c"), text("@").replace(b"@", "".join(pieces).encode()), text("d"), DONE)


@pytest.mark.parametrize("calls", ["streamed", "held"])
@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("kind", ["function", "custom"])
def test_arguments_hit_for_every_client(kind, client, calls):
    fragments = ['{"input":"', *(json.dumps(word + "\\")[1:-1] for word in WORDS[:9]), *WORDS[9:], '"}']
    fragments = [
        each.replace('"é', "é").replace("\\ud83c\\udf89", "").replace("\\u00e9", "") for each in fragments
    ]
    pieces = [call(0, "a", "f"), *(call(0, None, None, each) for each in fragments), finish()]
    run = agree(*pieces, client=client, calls=calls, context=Context(tools={"f": ToolRef("f", None, kind)}))
    assert run.translator.fast_path_hits >= 29


@settings(max_examples=200)
@given(
    st.lists(st.text('a\\"nu0/\n{}', min_size=1, max_size=4), max_size=8),
    st.sampled_from(["function", "custom"]),
)
def test_no_fragment_of_arguments_fools_it(fragments, kind):
    pieces = [call(0, None, None, each) for each in ['{"input":"', "a", "b", *fragments]]
    agree(call(0, "a", "f"), *pieces, finish(), context=Context(tools={"f": ToolRef("f", None, kind)}))
