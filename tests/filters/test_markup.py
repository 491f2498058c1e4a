import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm.filters.chain import MARKUP_ENDS
from streamfsm.filters.markup import TRIGGERS, MarkupReader, calls_ending
from tests.filters.samples import GREP, HERMES, JSON, M3, NOW, QWEN, SAMPLES, SCHEMAS, read, run

each_sample = pytest.mark.parametrize(("markup", "calls"), SAMPLES.values(), ids=SAMPLES)


@each_sample
def test_markup_that_ends_the_answer_becomes_calls(markup, calls):
    assert read(markup) == ("", calls)
    assert read(f"See [1] if a < b.\n\n{markup}\n") == ("See [1] if a < b.\n\n", calls)
    assert calls_ending(f"So: {markup}\n", SCHEMAS) and markup.rstrip().endswith(MARKUP_ENDS)


@each_sample
@pytest.mark.parametrize(
    "around",
    [
        "```xml\n%s\n```",
        "````\n```\n%s",
        "~~~\n%s",
        "1. ```\n%s",
        "Like so: ```xml\n%s",
        "Write `%s`",
        "Write `` ` %s",
        'It said "%s"',
        "It said:\n> %s",
        "Like so:\n\n    %s",
        "%s is how it looks.",
    ],
)
def test_an_example_stays_text(markup, calls, around):
    text = around % markup.replace("\n", "\n" + around.rpartition("\n")[2][:-2] * ("\n" in around))
    if "```" in markup and around.startswith(("```x", "1.", "Like so: ")):
        text = around % markup.replace("\n```", "```")  # its own fence would close the example's
    assert read(text) == (text, [])
    assert not calls_ending(text, SCHEMAS)


@each_sample
def test_an_undeclared_tool_stays_text(markup, calls):
    assert read(markup, {"other": {}}) == (markup, [])


@each_sample
def test_a_cut_gives_only_whole_calls_and_loses_nothing(markup, calls):
    for end in range(len(markup)):
        text, found = run([markup[:end]])
        assert (text, found) in ((markup[:end], []), ("", calls[:1]), ("", calls))


@each_sample
def test_an_answer_that_nobody_vouched_for_stays_text(markup, calls):
    reader = MarkupReader(SCHEMAS)
    assert reader.feed("So: " + markup) == "So: "
    assert reader.flush() == markup
    assert not reader.is_holding
    assert reader.feed(" and") + reader.flush() == " and"


@pytest.mark.parametrize(
    "before",
    [
        "A stray ` tick.\n\n",
        "A stray ` tick.\n",
        "Use ``` to fence.\n",
        "```py\nx = 1\n```\n",
        "```py\r\nx = 1\r\n```",
        "```one line``` ",
        "`<function=grep><parameter=pattern>` is the form. ",
        "> quoted\n\n",
        "The <tool_call> tag: ",
        "<tool_call>",
        f"{HERMES} was wrong, so:\n",
        f"```\n{HERMES}\n```\n",
        "     ",
    ],
)
def test_a_real_call_is_found_after(before):
    assert read(before + HERMES) == (before, [GREP])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "grep", "parameters": {}}',
        "[grep] or [grep(pattern='x')].",
        "The <tool_call> tag is how it is done",
        "<tool_call>{ is how it starts",
        '<tool_call>{"name": "other", "arguments": {"text": "long',
        '<tool_call>{"name": "grep", "pattern": "x"}',
        '<tool_call>{"name": "grep", "arguments": [1]}',
        '<tool_call>{"name": "grep", "arguments": {}, "parameters": {}}',
        '<tool_call>{"name": "grep", "arguments": {"a": 1,}}',
        "<tool_call>[] and",
        "<tool_call>" + "[" * 70 + "1",
        "<function=other>",
        "<function=grep> takes a pattern",
        "<function=grep><parameter=limit>1</parameter><parameter=limit>2",
        "<function=grep>\n<parameter=pattern>\nx\n<parameter=limit>\n1",
        "[TOOL_CALLS] marks a call",
        "[TOOL_CALLS]grep[ARGS] then JSON",
        "<|tool_call_begin|>0<|tool_call_argument_begin|>{}<|tool_call_end|>",
        "<|python_start|>[grep('x')",
        "<|python_start|>[grep(limit=x)",
        "<|python_start|>[grep(=1)",
        "<|python_start|>[grep(limit=1 pattern",
        "<|python_start|>[grep(limit=1, limit=2)",
        "<|python_start|>[now(), now, ",
        "<|python_start|>[grep(pattern='\\ud800')",
        "<|tool_call>call:grep{a:" + "[" * 70 + "1",
        f'{M3}<invoke name="grep">{M3}<a>x{M3}</b>',
        f'{M3}<invoke name="grep">{M3}<a>x{M3}<b>',
        f"{HERMES}\nDone",
        f"{HERMES}<|end|>",
    ],
)
def test_what_cannot_be_a_call_goes_on_at_once(text):
    reader = MarkupReader(SCHEMAS)
    assert "".join(map(reader.feed, text)) == text
    assert not reader.is_holding


@pytest.mark.parametrize(
    "value",
    [
        "a </parameter> b",
        "a <parameter=pattern> b",
        "a <parameter=limit> b",
        "<parameter=x>1</parameter>\n<parameter=y>2</parameter>.",
        f"<tool_call>\n{QWEN}\n</tool_call>",
        "<function=now>\n</function>",
        HERMES,
        "\n  indented\n",
        "```\nopen fence",
        '{"looks": "like JSON"}',
        "null",
        "",
    ],
)
def test_a_value_may_hold_anything(value):
    assert read(QWEN.replace("a<b", value)) == ("", [("grep", {"pattern": value, "limit": 3})])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({}, "12", "12"),
        ({"type": "integer"}, " 12.0 ", 12),
        ({"type": "integer"}, "1.5", 1.5),
        ({"type": "integer"}, "9" * 30, int("9" * 30)),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "number"}, "1 2", "1 2"),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "0", False),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "None", "None"),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": ["string", "integer"]}, "007", "007"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "[1]", [1]),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "[1] x", "[1] x"),
        ({"type": "array"}, "[oops", "[oops"),
        ({"type": "object"}, "{'a': (True, None,)}", {"a": [True, None]}),
    ],
)
def test_untyped_text_takes_its_type_from_the_schema(schema, text, value):
    markup = f"<tool_call>f<arg_key>x</arg_key><arg_value>{text}</arg_value></tool_call>"
    assert repr(read(markup, {"f": {"properties": {"x": schema}}})) == repr(("", [("f", {"x": value})]))


def test_nested_elements_follow_the_schema():
    rows = {"type": "array", "items": {"properties": {"n": {"type": "integer"}, "item": {"type": "string"}}}}
    schemas = {"f": {"properties": {"rows": rows, "none": rows, "empty": {"type": "object"}}}}
    markup = '<invoke name="f"><rows><item><n>1</n><item>2</item></item></rows>'
    markup += "<none></none><empty></empty></invoke>"
    arguments = {"rows": [{"n": 1, "item": "2"}], "none": [], "empty": {}}
    assert read(markup.replace("<", M3 + "<"), schemas) == ("", [("f", arguments)])


@pytest.mark.parametrize(
    ("markup", "value"),
    [
        ('<|tool_call>call:now{x:{a:[1.5,true,<|"|>},"\\n<|"|>]}}<tool_call|>', {"a": [1.5, True, '},"\\n']}),
        (r"<|python_tag|>[now(x='\x41\101\n\d\'\ud83d\ude00')]", "AA\n\\d'\U0001f600"),
        ('<|python_tag|>[now(x="""a "b"\nc""")]', 'a "b"\nc'),
        ('[TOOL_CALLS]now{"x": "a\nb\\"}</tool_call>"}', 'a\nb"}</tool_call>'),
    ],
)
def test_literals(markup, value):
    assert read(markup) == ("", [("now", {"x": value})])


def test_json_arguments_keep_their_bytes():
    reader, arguments = MarkupReader(SCHEMAS), '{ "n": 1.10, "big": 1e999, "s": "\\u00e9" }'
    reader.feed(f'<tool_call>{{"name": "now", "arguments": {arguments}}}</tool_call>')
    assert reader.finish()[2] == [("now", arguments)]


CHANNELS = (
    "<|channel|>analysis<|message|>Try ``` or <function=now></function><|end|>"
    "<|start|>assistant<|channel|>commentary<|message|>Looking.<|end|>"
)


@pytest.mark.parametrize("split", [list, lambda text: [text]])
def test_channels_are_sorted_into_reasoning_and_text(split):
    thoughts = []
    reader = MarkupReader(SCHEMAS, thoughts.append)
    assert "".join(map(reader.feed, split(CHANNELS + SAMPLES["harmony"][0]))) == "Looking."
    assert reader.finish()[::2] == ("", [("grep", JSON)])
    assert "".join(thoughts) == "Try ``` or <function=now></function>"


def test_channels_in_the_middle_of_an_answer_are_text():
    reader = MarkupReader(SCHEMAS, pytest.fail)
    assert reader.feed(f"It writes {CHANNELS}") + reader.flush() == f"It writes {CHANNELS}"


FRAGMENTS = sorted({text[at : at + 23] for text, _ in SAMPLES.values() for at in range(0, len(text), 23)})
WHOLE = [text for text, _ in SAMPLES.values()]
texts = st.lists(
    st.sampled_from(FRAGMENTS) | st.sampled_from(WHOLE) | st.sampled_from(["\n", "```", "`", "> ", "x", '"']),
    max_size=6,
).map("".join)


@settings(max_examples=150)
@given(texts, st.lists(st.integers(0, 600)))
def test_the_split_changes_nothing_and_nothing_is_lost(text, cuts):
    cuts = sorted(cuts)
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    said, calls = run(pieces)
    assert (said, calls) == run([text])
    assert text.startswith(said) and (calls or said == text)
    assert len(calls_ending(text, SCHEMAS)) == len(calls)

    reader, flushed = MarkupReader(SCHEMAS), ""
    for piece in pieces:
        is_plain = not reader.is_holding and not set(piece.encode()) & set(TRIGGERS)
        flushed += (passed := reader.feed(piece))
        assert passed == piece or not is_plain
    assert flushed + reader.flush() == text


@given(st.dictionaries(st.text("abc", min_size=1), st.text() | st.integers() | st.lists(st.booleans())))
def test_any_arguments_survive_json_and_python(arguments):
    keywords = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    for markup in (f"[TOOL_CALLS]now{json.dumps(arguments)}", f"<|python_tag|>[now({keywords})]"):
        assert read(markup) == ("", [("now", arguments)])


@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize(
    "unit",
    [
        "<",
        "<tool_call>{",
        '<tool_call>{"',
        "<function=grep><parameter=pattern>",
        "`<function=now>",
        QWEN + "x",
    ],
)
def test_hostile_text_takes_a_linear_number_of_steps(unit, size):
    def steps(repeats):
        text, count = unit * repeats, 0

        def tick(*_):
            nonlocal count
            count += 1

        sys.setprofile(tick)
        try:
            result = run(text[at : at + size] for at in range(0, len(text), size))
        finally:
            sys.setprofile(None)
        assert result == (text, [])
        return count

    steps(5)  # compiles the patterns
    assert steps(200) < 12 * steps(20)


def test_many_calls():
    assert run(["<tool_call>now</tool_call>" * 2000]) == ("", [NOW] * 2000)
