"""A well-behaved Chat model, and providers that each put one quirk in front of it."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import cycle

from tests.support.stage import Refuse, Said

PANGRAM = "The quick brown fox jumps over the lazy dog."


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def has_image(body):
    return '"image_url"' in json.dumps(body["messages"])


def model(body):
    """It takes what the default profile says. It thinks before a call, and continues no prefill."""
    last, choice = body["messages"][-1], body.get("tool_choice", "auto")
    asked = text_of(next(message for message in body["messages"] if message["role"] == "user"))
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if isinstance(choice, dict) and choice["type"] != "function":
        raise Refuse("tool_choice: unknown type")
    if last["role"] == "tool":
        return Said("It snows.")
    if "sentence" in asked:
        return Said(PANGRAM)
    if has_image(body):
        return Said("Green.")
    if isinstance(choice, dict):
        names = [choice["function"]["name"]]
    if names and choice != "none" and (choice != "auto" or "weather" in asked):
        cities = re.findall("Oslo|Lima|Bern", asked)[: None if body.get("parallel_tool_calls", True) else 1]
        return Said("", [(names[0], {"city": city}) for city in cities], reasoning="A tool is needed.")
    return Said("one two three four")


def refusing(is_wrong, message, status=400):
    def answer(body):
        if is_wrong(body):
            raise Refuse(message, status)
        return model(body)

    return answer


def calls_as_text(body):
    said = model(body)
    calls = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in said.calls]
    return replace(
        said, text=said.text + "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls), calls=[]
    )


def past_calls(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def is_forced(body):
    return body.get("tool_choice", "auto") not in ("auto", "none")


def continues_if(is_asked_properly):
    """It cuts every other story. It goes on from an assistant message only if asked so, and else refuses."""
    cuts = cycle([True, False])

    def answer(body):
        last = body["messages"][-1]
        is_cut = "story" in text_of(body["messages"][0]) and next(cuts)
        if last["role"] == "assistant" and not is_asked_properly(body):
            raise Refuse("The last message must be the user's.")
        if "story" not in text_of(body["messages"][0]):
            return Said(" jumps over the lazy dog.") if last["role"] == "assistant" else model(body)
        if is_cut:
            return Said("Once upon", cut=True)
        return Said(" a time." if last["role"] == "assistant" else "Once upon a time.")

    return answer


TOOLS = [
    {"name": name, "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
    for name in ("forecast", "clock")
]
PICTURE = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/gif", "data": "R0lGODlhAQABAAAAACw="},
}
SECOND_TURN = [
    {"role": "user", "content": "And the weather in Bern?"},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "toolu_1", "name": "forecast", "input": {}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Rain."}]},
]
THOUGHT_TURN = json.loads(json.dumps(SECOND_TURN))
THOUGHT_TURN[1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": ""})


def saying(content, **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


FORECAST = saying("What is the weather in Bern?", tools=TOOLS)
CLOCK = FORECAST | {"tool_choice": {"type": "tool", "name": "clock"}}


@dataclass
class Quirk:
    answer: object
    found: dict  # what the doctor must write, and no more
    request: dict = field(default_factory=lambda: saying("Count."))  # an Anthropic client's, which it spoils
    shows: str = '"text":"one two three four"'  # in the whole answer, once it passes
    base: str = ""  # the profile to start from, as TOML


QUIRKS = {
    "no stream_options": Quirk(
        refusing(lambda body: "stream_options" in body, "Extra inputs are not permitted", 422),
        {"stream_usage": False},
    ),
    "no max_tokens": Quirk(
        refusing(lambda body: "max_tokens" in body, "Use max_completion_tokens."),
        {"max_tokens_field": "max_completion_tokens"},
    ),
    "usage only if asked": Quirk(
        lambda body: model(body) if "stream_options" in body else replace(model(body), usage=None),
        {"stream_usage": True},
        shows='"output_tokens":20',
        base="stream_usage = false",
    ),
    "cumulative text": Quirk(lambda body: replace(model(body), cumulative=True), {"cumulative_text": True}),
    "calls as text": Quirk(calls_as_text, {"text_calls": True}, FORECAST, '"name":"forecast"'),
    "its own finish reason": Quirk(
        lambda body: replace(model(body), finish="turn_over"),
        {"clean_finishes": ["turn_over"]},
        FORECAST,
        '"stop_reason":"tool_use"',
    ),
    "no named choice": Quirk(
        refusing(lambda body: isinstance(body.get("tool_choice"), dict), "tool_choice must be a string"),
        {"tool_choice": ["none", "required", "serial"]},
        CLOCK,
        '"name":"clock"',
    ),
    "ignores a named choice": Quirk(
        lambda body: model(
            body | {"tool_choice": "auto"} if isinstance(body.get("tool_choice"), dict) else body
        ),
        {"tool_choice": ["none", "required", "serial"]},
        CLOCK,
        '"name":"clock"',
    ),
    "no parallel_tool_calls": Quirk(
        refusing(lambda body: "parallel_tool_calls" in body, "Unknown field."),
        {"tool_choice": ["none", "required", "named"]},
        FORECAST | {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        '"name":"forecast"',
    ),
    "no force while thinking": Quirk(
        refusing(lambda body: is_forced(body) and body.get("enable_thinking", True), "Not in thinking mode."),
        {"force_while_thinking": False, "thinking_off": {"enable_thinking": False}},
        CLOCK,
        '"name":"clock"',
    ),
    "needs its reasoning back": Quirk(
        refusing(lambda body: any("reasoning_content" not in m for m in past_calls(body)), "Pass it back."),
        {"reasoning_field": "reasoning_content", "reasoning_required": True},
        {"messages": SECOND_TURN, "tools": TOOLS},
        "It snows.",
    ),
    "refuses its reasoning": Quirk(
        refusing(lambda body: any("reasoning_content" in m for m in past_calls(body)), "Unknown field."),
        {"reasoning_field": "none"},
        {"messages": THOUGHT_TURN, "tools": TOOLS},
        "It snows.",
        'reasoning_field = "reasoning_content"',
    ),
    "two efforts": Quirk(
        refusing(lambda body: body.get("reasoning_effort", "low") not in ("low", "high"), "Bad effort."),
        {"model_efforts": ["low", "high"]},
        saying("Count.", output_config={"effort": "medium"}),
    ),
    "no effort": Quirk(
        refusing(lambda body: "reasoning_effort" in body, "This model does not think."),
        {"model_efforts": []},
        saying("Count.", output_config={"effort": "high"}),
    ),
    "no effort beside tools": Quirk(
        refusing(
            lambda body: "tools" in body and body.get("reasoning_effort", "none") != "none", "Not both."
        ),
        {"tools_while_thinking": False},
        FORECAST | {"output_config": {"effort": "high"}},
        '"name":"forecast"',
    ),
    "no temperature": Quirk(
        refusing(lambda body: "temperature" in body, "Unsupported parameter."),
        {"sampling": "never"},
        saying("Count.", temperature=0.2),
    ),
    "no images": Quirk(
        refusing(has_image, "image input is not supported", 500),
        {"images": False},
        saying([{"type": "text", "text": "Count."}, PICTURE]),
    ),
    "images after all": Quirk(
        model,
        {"images": True},
        saying([{"type": "text", "text": "Look."}, PICTURE]),
        "Green.",
        "images = false",
    ),
    "no prefill": Quirk(
        continues_if(lambda body: False),
        {"prefill": False},
        saying("A story."),
        "Once upon a time.",
        "prefill = {}",
    ),
    "prefill with a mark": Quirk(
        continues_if(lambda body: body["messages"][-1].get("partial")),
        {"prefill": {"message": {"partial": True}}},
        saying("A story."),
        "Once upon a time.",
        "prefill = {}",
    ),
    "no prefill beside tools": Quirk(
        continues_if(lambda body: "tools" not in body),
        {"prefill": {"with_tools": False}},
        saying("A story.", tools=TOOLS),
        "Once upon a time.",
        "prefill = {}",
    ),
}
