"""Seeded conversations that grow, with odd items among the usual ones, and the check that each must pass."""

import json
from random import Random

import msgspec

from streamfsm import PrefixCache, RequestError, convert_request, load_profile
from streamfsm.core.compaction import Digest, encode_digest
from streamfsm.core.context import ToolRef
from streamfsm.core.provider_state import ProviderState, encode_blob
from streamfsm.request.model import OwnSearch
from streamfsm.request.own_search import AnsweredCall, Round

PNG = "iVBORw0KGgo="
PNG_URL = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"x": {"type": "string"}}}
PROMPT = "Be brief. " * 900
NAMES = ("f", "f", "g", "a.b", "a_b", "gone", "gone.too", "x" * 70)
MARKUP = '<tool_call>{"name": "f", "arguments": {"x": "1"}}</tool_call>'
MARK = {"cache_control": {"type": "ephemeral"}}
PASSING = {"clear_at": "next_user_message"}
BLOBS = (
    "foreign",
    encode_blob(
        [ProviderState("chat", {"reasoning_details": [{"type": "reasoning.encrypted", "data": "d"}]})]
    ),
    encode_blob([ProviderState("chat", {"extra_content": {"google": {}}, "call": 0}, "signed", "one")]),
    encode_blob([Round([AnsweredCall("s", ToolRef("web_search"), "{}", "found")]).as_state()]),
)
QUIRKS = (
    {"join_user_turns": True},
    {"user_after_tool": False},
    {"late_system": True},
    {"cache_marks": True},
    {"cache_breakpoints": True},
    {"binds_thinking": True},
    {"legacy_functions": True},
    {"call_ids": "nine_alphanumerics"},
    {"text_calls": True},
    {"images": False},
    {"signature_required": True},
    {"state_fields": ["reasoning_details", "extra_content"]},
    {"reasoning_field": "reasoning_content", "reasoning_required": True},
    {"context_window": 12_000},
    {"extra_fields": ["user", "service_tier"], "reasoning_field": "reasoning"},
    {"structured_output": "json_object"},
)


class Agent:
    """A client. One choice in `1 / oddity` is not the usual one."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.oddity = self.random.choice((0, 0.01, 0.03, 0.1))
        self.calls = 0

    def usually(self, usual, *odd):
        return self.random.choice(odd) if self.random.random() < self.oddity else usual

    def text(self):
        usual = 'a "é"\n😀 ' * self.random.choice((1, 10, 200))
        return self.usually(
            usual, "", " ", "<think>\nhm\n</think>", "in JSON", MARKUP, "<tool_ but no", "\ud83d"
        )

    def new_calls(self):
        """The id, name and arguments of each."""
        for _ in range(self.random.choice((0, 1, 1, 1, 2))):
            self.calls += 1
            call_id = self.usually(f"call_{self.calls}", "", "call_1", f"call_{self.calls - 1}", "c" * 50)
            yield call_id, self.usually("f", *NAMES), {"x": str(self.calls)}

    def turn(self):
        """A reply and what follows it, with now and then an item lost, repeated, moved or added."""
        items = self.usual_turn(list(self.new_calls()))
        at = self.random.randrange(len(items))
        before, item, after = items[:at], items[at], items[at + 1 :]
        odd = [*before, self.odd_item(), item, *after]
        return self.usually(items, before + after, [*items, item], [item, *before, *after], odd, odd, odd)


class Codex(Agent):
    dialect, history = "responses", "input"

    def say(self, role, text):
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        image = {"type": "input_image", "image_url": PNG_URL}
        return {
            "type": "message",
            "role": role,
            "content": self.usually([part], text, [part | MARK], [image]),
        }

    def opening(self):
        tools = {
            "type": "additional_tools",
            "role": "developer",
            "tools": [{"type": "function", "name": "h"}],
        }
        return [self.say("developer", PROMPT), *self.usually([], [tools]), self.say("user", self.text())]

    def usual_turn(self, calls):
        summary = [{"type": "summary_text", "text": self.text()}]
        items = [{"type": "reasoning", "summary": summary, "encrypted_content": self.usually(None, *BLOBS)}]
        items.append(self.say("assistant", self.text()))
        for call_id, name, arguments in calls:
            text = self.usually(json.dumps(arguments), "", "{", " " * 20_000)
            items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": text})
        for call_id, _, _ in calls:
            output = self.usually(self.text(), [{"type": "input_image", "image_url": PNG_URL}], {"a": 1})
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        return items if calls else [*items, self.say("user", self.text())]

    def odd_item(self):
        return self.random.choice(
            [
                self.say("developer", "late"),
                self.say("user", "and") | {"mood": 1},
                {"role": "user", "content": "untyped"},
                {"type": "web_search_call", "action": {}},
                {"type": "function_call_output", "call_id": "call_1", "name": "f", "output": "again"},
                {"type": "tool_search_output", "call_id": "9", "tools": [{"type": "function", "name": "n"}]},
                {"type": "additional_tools", "tools": [{"type": "web_search"}]},
                {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "g"}]}},
                {"type": "configuration_update", "reasoning": {"effort": "low"}},
                {"type": "compaction", "encrypted_content": encode_digest(Digest("So far."))},
                {"type": "item_reference", "id": "msg_1"},
            ]
        )

    def options(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("f", "g", "a.b")]
        clash = {"type": "function", "name": "a_b", "parameters": {"anyOf": [SCHEMA]}, "strict": True}
        tools += self.random.choice(([], [], [clash], [{"type": "web_search"}]))
        some = (
            {"tool_choice": "required"},
            {"tool_choice": {"type": "function", "name": "f"}},
            {"truncation": "auto"},
            {"text": {"format": {"type": "json_object"}}},
            {"max_output_tokens": 4000},
            {"instructions": "Obey."},
            {"novel": 1},
            {"previous_response_id": None, "store": False},
            {"user": "u", "service_tier": "flex"},
        )
        return {"tools": tools, "stream": True, **self.random.choice((*some, {}, {}, {}))}

    def varying(self):
        return {"client_metadata": self.usually({"turn": self.random.random()}, None, [])}


class Claude(Agent):
    dialect, history = "anthropic", "messages"

    def opening(self):
        system = {"role": "system", "content": "Now.", **PASSING}
        effort = {"role": "system", "content": "", "output_config": {"effort": "low"}}
        return [{"role": "user", "content": PROMPT}, *self.random.choice(([], [system], [effort]))]

    def usual_turn(self, calls):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        said = [{"type": "thinking", "thinking": self.text(), "signature": self.usually("", *BLOBS)}]
        said.append({"type": "text", "text": self.text()} | self.usually({}, MARK))
        said += [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in calls]
        loaded = [{"type": "tool_reference", "tool_name": "g"}]
        results = [
            {"type": "tool_result", "tool_use_id": id_, "content": self.usually(self.text(), [image], loaded)}
            | self.usually({}, MARK, {"is_error": True})
            for id_, _, _ in calls
        ]
        said = self.usually(said, said[:1])
        return [{"role": "assistant", "content": said}, {"role": "user", "content": results or self.text()}]

    def odd_item(self):
        removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "g"}}
        return self.random.choice(
            [
                {"role": "system", "content": "late"},
                {"role": "system", "content": "passing", **PASSING},
                {"role": "system", "content": [removal]},
                {"role": "system", "content": "", "output_config": {"effort": "high"}},
                {"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]},
                {"role": "system", "content": [{"type": "compaction", "content": "So."}], **PASSING},
                {"role": "user", "content": [{"type": "tool_use", "id": "u", "name": "f", "input": {}}]},
                {"role": "user", "content": "and", "mood": 1},
                {"role": "nobody"},
            ]
        )

    def options(self):
        tools = [{"name": name, "input_schema": SCHEMA} for name in ("f", "g", "a.b")]
        search = {"type": "web_search_20250305", "name": "web_search"}
        tools += self.random.choice(([], [], [{"name": "a_b", "input_schema": SCHEMA} | MARK], [search]))
        choice = self.random.choice(({"type": "auto"}, {"type": "any"}, {"type": "tool", "name": "f"}))
        system = [{"type": "text", "text": self.text()} | MARK]
        return {"system": system, "tools": tools, "tool_choice": choice, "max_tokens": 4000, "stream": True}

    def varying(self):
        return self.usually({}, {"temperature": 0}, {"thread": "t"})


class Gemini(Agent):
    dialect, history = "gemini", "contents"

    def opening(self):
        return [{"role": "user", "parts": [{"text": PROMPT}]}]

    def usual_turn(self, calls):
        signed = self.usually({}, *({"thoughtSignature": blob} for blob in BLOBS))
        said, results = [{"text": self.text()} | signed], []
        for call_id, name, arguments in calls:
            call = {"name": name} | ({"id": call_id} if self.oddity != 0.01 else {})
            said.append({"functionCall": call | {"args": arguments}})
            results.append({"functionResponse": call | {"response": {"output": self.text()}}})
        return [{"role": "model", "parts": said}, {"role": "user", "parts": results or [{"text": "On."}]}]

    def odd_item(self):
        return self.random.choice(
            [
                {"role": "model", "parts": [{"text": "more"}]},
                {"role": "model", "parts": [{"text": "hm", "thought": True}]},
                {"parts": [{"inline_data": {"mime_type": "image/png", "data": PNG}}]},
                {"role": "system", "parts": {"text": "late"}},
                {"role": "user", "parts": [], "mood": 1},
            ]
        )

    def options(self):
        declared = [{"name": name, "parameters": SCHEMA} for name in ("f", "g", "a.b")]
        tools = [{"functionDeclarations": declared}, *self.random.choice(([], [{"googleSearch": {}}]))]
        some = (
            {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
            {"generation_config": {"response_mime_type": "application/json", "max_output_tokens": 4000}},
            {"systemInstruction": "Obey."},
        )
        return {"tools": tools, **self.random.choice((*some, {}))}

    def varying(self):
        return self.usually({}, {"generationConfig": {"temperature": 0}})


AGENTS = (Codex, Claude, Gemini)


def requests(agent, turns):
    """Each body of one conversation, with the options to convert it with."""
    random, history, fields = agent.random, agent.opening(), agent.options()
    quirks = {
        key: value for quirk in random.sample(QUIRKS, random.randrange(4)) for key, value in quirk.items()
    }
    options = {"profile": load_profile("default").updated(quirks), "model": random.choice((None, "other"))}
    options |= random.choice(
        ({}, {}, {"issuer": "one"}, {"own_search": OwnSearch()}, {"cache_prompt": True}, {"strict": True})
    )
    options["reset_tool_choice"] = random.random() < 0.5
    spelling = random.choice(({"separators": (",", ":")}, {"separators": (",", ":")}, {}, {"indent": 1}))
    history_is_last = random.random() < 0.2
    for _ in range(turns):
        history += agent.turn()
        history = agent.usually(history, history[:-3], history[:-1], [*history[:2], *history[4:]])
        fields = agent.usually(fields, agent.options())
        model, sent = {"model": agent.usually("m", "n")}, {agent.history: history}
        body = fields | sent | model if history_is_last else {"model": "m"} | sent | fields
        again = agent.usually({}, {"continuing": "So far"}, {"call_was_too_long": True}, {"stream": False})
        yield json.dumps(body | agent.varying(), **spelling).encode(), options | again


def result_of(convert, body, client, options):
    try:
        exchange = convert(body, client, **options)
    except RequestError as error:
        return error.failure, error.path
    fields = msgspec.structs.asdict(exchange)
    fields["context"] = msgspec.structs.asdict(exchange.context)
    fields["order of tools"] = list(exchange.context.tools.items())
    return fields | {"body": msgspec.json.encode(exchange.body)}


def is_cached(exchange):
    return any(type(message) is msgspec.Raw for message in exchange.body["messages"])


def check(agent, turns=30):
    """Each request gives what it gives with no cache. Returns how many of them the cache helped."""
    cache, hits = PrefixCache(), 0

    def with_cache(*arguments, **options):
        nonlocal hits
        exchange = cache.convert(*arguments, **options)
        hits += is_cached(exchange)
        return exchange

    for body, options in requests(agent, turns):
        whole = result_of(convert_request, body, agent.dialect, options | {"raw_results": True})
        assert result_of(with_cache, body, agent.dialect, options) == whole
    return hits
