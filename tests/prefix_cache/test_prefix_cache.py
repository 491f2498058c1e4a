import json
import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from benchmarks import agents
from benchmarks.inputs import compact
from streamfsm import Gateway, Limits, PrefixCache, RequestError, convert_request, load_profile
from streamfsm.core.failure import ApiError
from streamfsm.gateway import Post
from streamfsm.gateway.peek import SILENT_TURNS, peek, peek_at_part
from streamfsm.prefix_cache import cache as table
from streamfsm.prefix_cache import reuse
from tests.prefix_cache.conversations import AGENTS, BLOBS, check, is_cached, result_of
from tests.request.support import call, function, output, say
from tests.support.rig import eventually

STEPS = agents.session(30)


def bodies(agent, steps=STEPS):
    return [compact(agents.AGENTS[agent][2](steps[:turn])).encode() for turn in range(len(steps))]


CODEX = bodies("codex")


def warmed(**options):
    cache = PrefixCache()
    assert [is_cached(cache.convert(body, **options)) for body in CODEX[:10]][-1]
    return cache


def is_hit(cache, body, **options):
    """Whether its turns are cached now. Either way, it must convert as it does with no cache."""
    cached = result_of(cache.convert, body, "responses", options)
    options.pop("owner", None)
    assert cached == result_of(convert_request, body, "responses", options | {"raw_results": True})
    return cache.without_cached_turns(body, "responses", "") != body


@pytest.mark.parametrize("growth", [0, 3000])
@pytest.mark.parametrize("agent", AGENTS)
def test_any_conversation_gives_what_it_gives_with_no_cache(agent, growth, monkeypatch):
    monkeypatch.setattr(reuse, "_GROWTH_BYTES", growth)
    monkeypatch.setattr(reuse, "_PREAMBLE_COST", 0)
    monkeypatch.setattr(table, "_LATER_TRIES", 1)
    assert sum(check(agent(seed + growth), 20) for seed in range(60)) > 400


@pytest.mark.parametrize("profile", ["default", "deepseek", "mistral", "openrouter"])
@pytest.mark.parametrize("agent", agents.AGENTS)
def test_an_agents_preamble_is_read_once_and_its_later_turns_all_gain(agent, profile, monkeypatch):
    preambles, read_preamble = [], reuse.read_preamble
    monkeypatch.setattr(reuse, "read_preamble", lambda *given: preambles.append(1) or read_preamble(*given))
    cache, options = PrefixCache(), {"client": agents.AGENTS[agent][1], "profile": profile, "model": "m"}
    for turn, body in enumerate(bodies(agent)):
        cached, whole = cache.convert(body, **options), convert_request(body, raw_results=True, **options)
        assert msgspec.json.encode(cached.body) == msgspec.json.encode(whole.body)
        assert (cached.notes, cached.context) == (whole.notes, whole.context)
        assert is_cached(cached) or turn < 8
    assert len(preambles) == 1


def test_nobody_gains_from_anothers_conversation():
    cache = warmed(owner="ann")
    assert cache.without_cached_turns(CODEX[10], "responses", "bob") == CODEX[10]
    assert not is_cached(cache.convert(CODEX[10], owner="bob"))
    assert is_cached(cache.convert(CODEX[10], owner="ann"))


def test_a_gateway_keeps_its_clients_keys_apart(monkeypatch):
    gains, convert = [], PrefixCache.convert

    def watched(*arguments, **options):
        gains.append(is_cached(exchange := convert(*arguments, **options)))
        return exchange

    def sent(gateway, body, key):
        post = gateway.open("POST", "/v1/responses", {"authorization": f"Bearer {key}"}, body).commands[0]
        assert isinstance(post, Post)
        return post.content

    without = [sent(Gateway(prefix_cache=0), body, "ann") for body in CODEX[:10]]
    monkeypatch.setattr(PrefixCache, "convert", watched)
    gateway = Gateway()
    assert [sent(gateway, body, "ann") for body in CODEX[:10]] == without
    sent(gateway, CODEX[10], "bob")
    assert gains[-2:] == [True, False]


@pytest.mark.parametrize(
    "options",
    [
        {"profile": "mistral"},
        {"model": "other"},
        {"issuer": "a"},
        {"stream": False},
        {"limits": Limits(max_depth=3)},
    ],
)
def test_other_options_take_nothing_from_the_cache(options):
    is_hit(warmed(), CODEX[10], **options)


NEW = compact(say("user", "new") | {"type": "message"}).encode()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'],"tools":[', b'],"input":[%b],"tools":[' % NEW),
        (b'],"tools":[', b'],"instructions":"Obey.","novel":[1],"tools":['),
        (b'],"tools":[', b'],"instructions":"Obey.","include":[],"tools":['),
        (b"Make the tests pass.", b"Make the tests fail."),
        (b'],"tools":[', b',],"tools":['),
        (b'],"tools":[', b',1],"tools":['),
        (b'"client_metadata":{', b'"client_metadata":{},"tools":[],"novel":{'),
        (b'"client_metadata":{', b'"client_metadata":{"deep":%b,' % (b"[" * 300 + b"]" * 300)),
        (b'"client_metadata":{', b'"client_metadata":{"half":"\\ud83d",'),
        (b'"client_metadata":{', b'"client_metadata":{{'),
        (b'"store":false', b'"store":false,"model":"gpt-5"'),
    ],
)
def test_a_body_that_only_looks_like_the_next_one_is_read_as_it_is(old, new):
    assert old in CODEX[10]
    is_hit(warmed(), CODEX[10].replace(old, new))


def test_a_copy_of_the_history_in_another_field_is_not_taken_for_it():
    def body(copied, real):
        first, second = (json.loads(CODEX[turn]) for turn in (copied, real))
        return compact({"metadata": {"input": first["input"]}} | second).encode()

    cache = PrefixCache()
    for copied in (20, 20, 20, 21):
        is_hit(cache, body(copied, 20))


def check_each(turn, *requests, **options):
    """A history of many turns is sent until it may be cached, with each request's fields and options."""
    cache, items = PrefixCache(), [item for number in range(40) for item in turn(f"call_{number}")]
    for fields, more in requests:
        body = compact({"input": [say("user", "Go."), *items], "model": "m"} | fields).encode()
        for _ in range(3):
            is_hit(cache, body, **options, **more)


def test_state_that_is_cached_for_one_provider_goes_to_no_other():
    signed = {"type": "reasoning", "summary": [], "encrypted_content": BLOBS[2]}
    check_each(
        lambda name: [signed, call(name), output(name, "ok" * 200)],
        ({}, {"issuer": "one"}),
        ({}, {"issuer": "two"}),
        profile=load_profile("default").updated({"state_fields": ["extra_content"]}),
    )


def test_a_model_that_is_named_after_the_history_gets_its_own_rules():
    check_each(
        lambda name: [call(name), output(name, "ok" * 200)],
        ({"model": "m"}, {}),
        ({"model": "short-ids"}, {}),
        profile=load_profile("default").updated(
            {"models": {"short-ids": {"call_ids": "nine_alphanumerics"}}}
        ),
    )


def test_a_varying_field_that_the_profile_passes_on_is_sent_as_it_is_now():
    profile = load_profile("default").updated({"extra_fields": ["client_metadata"]})
    requests = [({"client_metadata": {"turn": number}}, {}) for number in range(3)]
    check_each(lambda name: [call(name), output(name, "ok" * 200)], *requests, profile=profile)


def test_options_are_fitted_anew_for_each_request():
    profile = load_profile("default").updated({"max_output_tokens": 9})
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"\p{L}"}}}
    fields = {
        "max_output_tokens": 99,
        "text": {"format": {"type": "json_schema", "name": "a", "schema": schema}},
    }
    check_each(lambda name: [call(name), output(name, "ok" * 200)], (fields, {}), profile=profile)


def test_replies_with_only_a_blank_message_between_them_stay_one():
    check_each(lambda name: [say("assistant", name * 50), say("user", "On." * (name == "call_0"))], ({}, {}))


def test_a_call_keeps_the_name_that_a_clash_gave_its_tool():
    tools = [function("n__f"), {"type": "namespace", "name": "n", "tools": [function("f")]}]
    check_each(lambda name: [call(name, namespace="n"), output(name, "ok" * 200)], ({"tools": tools}, {}))


def test_an_error_names_its_place_in_the_whole_history():
    body = json.loads(CODEX[10])
    body["input"].append({"type": "message", "role": "nobody"})
    with pytest.raises(RequestError) as raised:
        warmed().convert(compact(body).encode())
    assert raised.value.path == "input[42].role"


def test_a_body_past_the_limit_is_refused_though_its_new_part_is_small():
    limits = Limits(max_request_bytes=len(CODEX[9]))
    with pytest.raises(RequestError, match="larger than"):
        warmed(limits=limits).convert(CODEX[10], limits=limits)


def test_a_client_that_never_gains_is_seldom_tried(monkeypatch):
    tries, first_body = [], table.first_body
    monkeypatch.setattr(table, "first_body", lambda *given: tries.append(1) or first_body(*given))
    cache = PrefixCache()
    for start in range(64):  # It keeps only its last turns.
        turns = [item for n in range(start, start + 9) for item in (call(f"c{n}"), output(f"c{n}"))]
        cache.convert(compact({"model": "m", "input": [say("user", "Go. " * 3000), *turns]}).encode())
    assert len(tries) == 7


@pytest.mark.parametrize("agent", agents.AGENTS)
def test_its_memory_stays_near_its_limit(agent):
    limit, client, sent = 4 << 20, agents.AGENTS[agent][1], bodies(agent)[:12]
    convert_request(sent[-1], client, model="m", raw_results=True)  # This loads what first use loads.
    cache = PrefixCache(limit)
    tracemalloc.start()
    try:
        for owner in range(40):
            last = [
                is_cached(cache.convert(body + b" ", client, model="m", owner=str(owner))) for body in sent
            ]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert last[-1] and limit / 2 < held < limit * 1.2


def conversation(turns, opening="Go. " * 3000, call_id="c", **fields):
    items = [item for n in range(turns) for item in (call(f"{call_id}{n}"), output(f"{call_id}{n}"))]
    return json.dumps({"model": "m", "input": [say("user", opening), *items], **fields}).encode()


@pytest.mark.parametrize(
    "heavy",
    [
        {"opening": "😀" + "a" * 40_000},
        {"call_id": "😀" + "c" * 5000},
        {"tools": [{"type": "function", "name": "f", "parameters": {"enum": [[]] * 5000}}]},
    ],
)
def test_what_takes_more_room_than_its_text_is_counted(heavy):
    limit, cache = 4 << 20, PrefixCache(4 << 20)
    cache.convert(conversation(9, **heavy))
    tracemalloc.start()
    try:
        for owner in range(40):
            assert [is_cached(cache.convert(conversation(9, **heavy), owner=str(owner))) for _ in "ab"][-1]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert limit / 3 < held < limit * 1.2


def test_one_entry_cannot_push_out_the_others():
    cache = PrefixCache(4 << 20)
    tools = [{"type": "function", "name": "f", "parameters": {"enum": [[]] * 60_000}}]
    for body in (*CODEX[:10], *[conversation(9, tools=tools)] * 4):
        cache.convert(body)
    assert is_hit(cache, CODEX[10]) and not is_hit(cache, conversation(9, tools=tools))


def test_conversations_that_begin_alike_and_alternate_all_gain():
    cache = PrefixCache()
    for turns in range(30):
        gains = [is_cached(cache.convert(conversation(turns, call_id=name))) for name in "abc"]
    assert all(gains)


def test_a_large_preamble_that_keeps_changing_is_seldom_read_for_the_cache():
    cache = PrefixCache()
    gains = [is_cached(cache.convert(conversation(n, metadata={"n": str(n)}))) for n in range(60)]
    assert sum(gains) < 8


@pytest.mark.parametrize("greets", [False, True])
def test_a_gateway_sees_the_same_of_a_body_with_turns_cached(greets):
    cache, opening = (
        PrefixCache(),
        [say("developer", "Go. " * 3000), *([] if greets else [say("user", "Hi")])],
    )
    for turns in range(12):
        items = [item for n in range(turns) for item in (say("assistant", "Yes?"), say("user", f"{n}?"))]
        cache.convert(body := json.dumps({"model": "m", "input": opening + items}).encode())
    part = cache.without_cached_turns(body, "responses", "", SILENT_TURNS)
    assert part != body and peek_at_part(part, body, Limits()) == peek(body)
    with pytest.raises(ApiError, match=f"byte {len(body) + 1}"):
        peek_at_part(part + b"x", body + b"x", Limits())


def test_an_idle_conversation_is_forgotten_with_no_further_request(monkeypatch):
    monkeypatch.setattr(table, "_IDLE_SECONDS", 0.5)
    before, cache = set(threading.enumerate()), warmed()
    for _ in range(8):  # It outlives the first timer by being used.
        time.sleep(0.1)
        assert is_hit(cache, CODEX[10])
    eventually(lambda: set(threading.enumerate()) <= before)
    assert cache.without_cached_turns(CODEX[11], "responses", "") == CODEX[11]


def test_a_cache_that_is_dropped_takes_its_thread_along():
    before, cache = set(threading.enumerate()), warmed()
    [timer] = set(threading.enumerate()) - before
    del cache
    timer.join(20)
    assert not timer.is_alive()


def test_it_works_where_no_thread_can_be_started(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert is_hit(warmed(), CODEX[10])


def test_profiles_that_are_equal_but_written_differently_share_nothing():
    one, true = (load_profile("default").updated({"body": {"flag": value}}) for value in (1, True))
    is_hit(warmed(profile=one), CODEX[10], profile=true)
    assert is_cached(warmed(profile=one).convert(CODEX[10], profile=one.updated({})))


def test_a_conversion_gets_its_own_copy_of_each_container_that_it_may_change():
    preamble = warmed()._prefixes[0].cached.preamble
    shared = {
        name
        for original, copy in zip((preamble.request, preamble.reading), preamble.copies(None), strict=True)
        for name, value in msgspec.structs.asdict(copy).items()
        if isinstance(value, list | dict | set) and value is getattr(original, name)
    }
    assert shared == {"turns", "extra", "memo"}  # The first two are only ever replaced.


def test_another_process_is_sent_none_of_it():
    assert len(pickle.dumps(warmed())) < 200


def test_threads_may_share_it():
    cache = PrefixCache()
    with ThreadPoolExecutor(8) as threads:
        assert any([*threads.map(lambda body: is_hit(cache, body), sorted(CODEX * 8, key=len))])
