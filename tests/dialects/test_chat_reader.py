"""What Chat providers send, form by form."""

import json

import pytest
from openai.types.chat import ChatCompletionChunk

from streamfsm import Usage, parse_events
from streamfsm.core.context import Context, ToolRef
from streamfsm.core.provider_state import ProviderState, decode_blob
from tests.support.streams import DONE, Run, call, chunk, finish, frame, text, thought, translator

USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}


def kinds(run):
    return [item["type"] for item in run.final["output"]]


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "hm"},
        {"reasoning": "hm"},
        {"reasoning_text": "hm"},
        {"reasoning": {"text": "hm"}},
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}]},
    ],
)
def test_reasoning_counts_once_from_any_field(delta):
    run = Run(*[chunk(delta)] * 4, text("a"), DONE)
    assert (run.reasoning, run.text, kinds(run)) == ("hm" * 4, "a", ["reasoning", "message"])


@pytest.mark.parametrize(
    ("content", "inside", "reasoning", "said"),
    [
        ("<think>a</think>b", False, "a", "b"),
        ("\n <think>a < b </thin</think>c<think>d</think>", False, "a < b </thin", "c<think>d</think>"),
        ("a</think>b", False, "", "a</think>b"),
        ("a</think>b", True, "a", "b"),
        ("<think>a</think>b", True, "a", "b"),
        ("<think>a</thi", False, "a</thi", ""),
        ("<thin", False, "", "<thin"),
        (" <b>", False, "", " <b>"),
    ],
)
def test_think_tags_however_they_are_split(content, inside, reasoning, said):
    for size in range(1, len(content) + 1):
        pieces = [text(content[i : i + size]) for i in range(0, len(content), size)]
        run = Run(*pieces, DONE, starts_in_think=inside)
        assert (run.reasoning, run.text) == (reasoning, said)


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        (
            [
                call(0, "a", "f", "{"),
                call(1, "b", "g", '{"b":'),
                call(0, None, None, "}"),
                call(1, None, None, "2}"),
            ],
            'f{} g{"b":2}',
        ),
        (
            [
                call(0, "a", "f", "{"),
                call(0, "b", "g", '{"b":'),
                call(0, "a", None, "}"),
                call(0, "b", None, "2}"),
            ],
            'f{} g{"b":2}',
        ),
        ([call(0, "a", "f", "{}"), call(1, "a", "f", '{"b":2}')], 'f{} f{"b":2}'),
        (
            [call(None, "a", "f", "{"), call(None, None, None, "}"), call(None, "b", "g", '{"b":2}')],
            'f{} g{"b":2}',
        ),
        ([call(0, "", "f", "{}"), call(0, "", "f", '{"a":1}'), call(0, "", "g", "{}")], 'f{} f{"a":1} g{}'),
        ([call(0, None, "f", '{"a":'), call(0, None, "f", "{}"), call(0, None, "f", "}")], 'f{"a":{}}'),
        ([call(0, "a", "f", "{"), call(0, "b", None, "}")], "f{}"),
        ([call(0, "a", None, "{"), call(0, None, "f", "}")], "f{}"),
        ([call(0, "a", "f", {"a": 1})], 'f{"a":1}'),
        ([call(0, "a", "f")], "f{}"),
        (
            [
                chunk({"function_call": {"name": "f", "arguments": "{"}}),
                chunk({"function_call": {"arguments": "}"}}),
            ],
            "f{}",
        ),
        (
            [
                chunk(
                    choice={
                        "tool_calls": [{"index": -1, "id": "a", "function": {"name": "f", "arguments": "{}"}}]
                    }
                )
            ]
            * 2,
            "f{}",
        ),
    ],
)
def test_fragments_find_their_call(pieces, calls):
    run = Run(*pieces, finish("tool_calls"))
    assert " ".join(name + arguments for name, arguments in run.calls) == calls
    assert len({item["call_id"] for item in run.released if item["call_id"]}) == len(run.calls)


def test_ids_are_kept_unless_missing_repeated_or_in_the_history():
    pieces = [call(0, "a", "f"), call(1, "a", "g"), call(2, None, "f"), call(3, "old", "f"), finish()]
    run = Run(*pieces, context=Context(used_call_ids={"old"}))
    assert [item["call_id"] for item in run.released] == ["a", "call_T_1", "call_T_2", "call_T_3"]


@pytest.mark.parametrize(("given", "sent"), [("call_0", "call_T_0"), ("call_Zk39Qb7x2", "call_Zk39Qb7x2")])
def test_an_anthropic_client_gets_no_id_that_may_return_next_turn(given, sent):
    assert (
        Run(call(0, given, "f"), finish(), client="anthropic").translator.response()["content"][0]["id"]
        == sent
    )


@pytest.mark.parametrize(
    ("arguments", "input"),
    [
        (json.dumps({"input": 'a\n"b" \\ \U0001f389'}), 'a\n"b" \\ \U0001f389'),
        (' { "input" : "line\nbreak" , "x": 1}', "line\nbreak"),
        ('{"patch":"p"}', "p"),
        ("*** Begin Patch", "*** Begin Patch"),
    ],
)
def test_a_custom_tools_input_is_unwrapped_however_it_is_split(arguments, input):
    context = Context(tools={"ns__patch": ToolRef("patch", "ns", "custom")})
    for size in (1, 2, 5, 99):
        pieces = [call(0, None, None, arguments[i : i + size]) for i in range(0, len(arguments), size)]
        run = Run(call(0, "a", "ns__patch"), *pieces, finish(), context=context)
        assert run.said("custom_tool_call_input") == input
        assert [(i["type"], i["namespace"], i["name"], i["input"]) for i in run.released] == [
            ("custom_tool_call", "ns", "patch", input)
        ]


def test_loose_spellings_of_harmless_fields_are_read():
    pieces = [text("null", choice={"index": "0"}), chunk(choice={"delta": []}), call(0.0, 7, "f", "{}")]
    run = Run(*pieces, chunk(usage={"input_tokens": 2, "output_tokens": 3}), finish())
    assert (run.text, run.calls, run.released[0]["call_id"]) == ("null", [("f", "{}")], "7")
    assert run.outcome.usage == Usage(2, 3)


def test_a_native_custom_call():
    pieces = [
        chunk({"tool_calls": [{"index": 0, "id": "a", "custom": c}]})
        for c in ({"name": "p", "input": 'a"'}, {"input": "b"})
    ]
    assert Run(*pieces, finish("tool_calls")).calls == [("p", 'a"b')]


@pytest.mark.parametrize(
    ("pieces", "usage"),
    [
        ([frame({"choices": [], "usage": USAGE})], Usage(9, 4)),
        ([chunk(choice={"usage": USAGE})], Usage(9, 4)),
        ([chunk(x_groq={"usage": USAGE})], Usage(9, 4)),
        ([chunk(usage=USAGE), chunk(usage=dict.fromkeys(USAGE, 0))], Usage(9, 4)),
        ([chunk(usage=USAGE), chunk(usage={"prompt_tokens": None, "completion_tokens": 6.0})], Usage(9, 6)),
        ([chunk(usage=USAGE | {"prompt_cache_hit_tokens": 5})], Usage(9, 4, 5)),
        ([chunk(usage=USAGE | {"completion_tokens_details": {"reasoning_tokens": 3}})], Usage(9, 4, 0, 0, 3)),
        ([chunk(usage=USAGE | {"total_tokens": 16, "reasoning_tokens": 3})], Usage(9, 7, 0, 0, 3)),
        ([chunk(usage={})], None),
        ([chunk(usage={"prompt_tokens": "many"})], None),
    ],
)
def test_usage(pieces, usage):
    assert Run(text("a"), finish(), *pieces, DONE).outcome.usage == usage


def test_logprobs_are_completed_and_ride_on_their_delta():
    sent = {"token": "a", "logprob": float("-inf"), "bytes": None}
    wanted = [{"token": "a", "logprob": -9999.0, "bytes": [97], "top_logprobs": []}]
    run = Run(text("a", choice={"logprobs": {"content": [sent]}}), DONE)
    assert run.events[4].data["logprobs"] == run.final["output"][0]["content"][0]["logprobs"] == wanted


@pytest.mark.parametrize("early", [True, False])
def test_a_citation_joins_the_text_whether_it_comes_before_or_after(early):
    cited = {"url": "https://example.com", "title": "E", "start_index": 0, "end_index": 1}
    pieces = [text("a"), chunk({"annotations": [{"type": "url_citation", "url_citation": cited}]})]
    run = Run(*(reversed(pieces) if early else pieces), DONE)
    assert run.final["output"][0]["content"][0]["annotations"] == [{"type": "url_citation", **cited}]


@pytest.mark.parametrize(
    "piece",
    [
        chunk({"audio": {"data": "AAAA"}}),
        chunk({"images": [{"type": "image_url"}]}),
        chunk({"content": [{"type": "image_url", "image_url": {}}]}),
        chunk({"annotations": [{"type": "file"}]}),
        text("other", choice={"index": 1}),
        chunk({"reasoning": "r"}, choice={"logprobs": {"reasoning_content": [{"token": "r"}]}}),
    ],
)
def test_what_cannot_be_carried_leaves_one_note(piece):
    run = Run(text("a"), piece, piece, DONE)
    assert (run.text, run.notes) == ("a", ["output_dropped"])


def test_reasoning_details_come_back_whole_in_the_opaque_field():
    entry = {"type": "reasoning.text", "format": "f", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "D", "index": 1}
    pieces = [chunk({"reasoning": word, "reasoning_details": [entry | {"text": word}]}) for word in "abcd"]
    pieces += [chunk({"reasoning_details": [detail]}) for detail in (entry | {"signature": "S"}, sealed)]
    run = Run(*pieces, text("x"), DONE)
    details = [entry | {"text": "abcd", "signature": "S"}, sealed]
    assert decode_blob(run.final["output"][0]["encrypted_content"]) == [
        ProviderState("chat", {"reasoning_details": details})
    ]
    assert run.translator.fast_path_hits == 3


@pytest.mark.parametrize(
    ("piece", "code"),
    [
        (frame({"error": "Boom."}), "server_error"),
        (frame({"error": {"message": "Boom.", "code": 429}}), "rate_limit_exceeded"),
        (frame({"object": "error", "message": "Boom.", "type": "BadRequestError"}), "BadRequestError"),
        (frame({"detail": "Boom."}), "server_error"),
        (frame({"code": "Arrearage", "message": "Boom."}), "Arrearage"),
        (frame({"message": "Boom."}, "error"), "server_error"),
        (b"event: error\ndata: Boom.\n\n", "server_error"),
        (b'error: {"code":400,"message":"Boom."}\n\n', "invalid_request_error"),
        (b'{"error":{"message":"Boom.","code":"oops"}}', "oops"),
        (chunk(choice={"error": "Boom."}), "server_error"),
        (chunk(x_groq={"error": "Boom."}), "server_error"),
        (chunk(base_resp={"status_code": 1000, "status_msg": "Boom."}), "server_error"),
    ],
)
def test_every_form_of_error(piece, code):
    run = Run(text("a"), piece)
    assert run.final["error"] == {"code": code, "message": "Boom."}


def test_surrogates_are_joined_per_call_and_a_lone_one_is_noted():
    def half(index, escape):
        return call(index, None, None, "@").replace(b"@", escape)

    opening = [call(0, "a", "f", '{"a":"'), call(1, "b", "g", '{"b":"')]
    halves = [half(0, rb"\ud83c"), half(1, rb"\ud83d"), half(0, rb"\udf89\"}"), half(1, rb"\ude00\"}")]
    assert Run(*opening, *halves, finish()).calls == [
        ("f", '{"a":"\U0001f389"}'),
        ("g", '{"b":"\U0001f600"}'),
    ]
    lone = Run(text("a@b").replace(b"@", rb"\udf89"), DONE)
    assert (lone.text, lone.notes) == ("a\ufffdb", ["lone_surrogate"])


def test_parsed_chunks_take_the_same_machine():
    pieces = [thought("r"), text("a"), call(0, "a", "f", "{}"), finish("tool_calls")]
    chunks = [json.loads(piece[6:]) for piece in pieces]
    models = [
        ChatCompletionChunk.model_validate(c | {"created": 1, "object": "chat.completion.chunk"})
        for c in chunks
    ]
    for values in (chunks, models):
        t = translator()
        assert parse_events(b"".join(map(t.feed_chunk, values)) + t.close()) == Run(*pieces).events


def test_sources_that_cannot_be_parsed_cost_only_themselves():
    run = Run(text("a"), b'data: {"choices":[],"citations":[1e999]}\n\n', DONE)
    assert run.outcome.status == "completed"
    assert [note.path for note in run.translator.notes] == ["citations"]
