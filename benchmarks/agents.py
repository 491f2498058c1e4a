"""A coding agent's session, seeded: what the model did at each step, and the requests that carry it.

The instructions and tools have the sizes that Codex and Claude Code send. Tools return source code.
"""

import argparse
import inspect
import json
import random
from functools import cache
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.answers import Answer
from benchmarks.inputs import compact

MODEL = "deepseek-chat"
TASK = "Make the tests pass."


class Step(NamedTuple):
    """One answer of the model, in its tokens, and what its call returned."""

    thought: list[str]
    text: list[str]
    call_id: str
    arguments: dict
    result: str

    @property
    def answer(self):
        return Answer("".join(self.text), "".join(self.thought), compact(self.arguments))

    def events(self):
        """As a Chat provider streams it."""
        arguments = compact(self.arguments)
        deltas = [{"content": None, "reasoning_content": token} for token in self.thought]
        deltas += [{"content": token} for token in self.text]
        deltas.append(inputs.call_start(0, self.call_id, "tool_0"))
        deltas += [inputs.call_fragment(0, arguments[at : at + 4]) for at in range(0, len(arguments), 4)]
        return inputs.chat_stream(deltas, "tool_calls")


def prose(size, seed):
    return "".join(inputs.tokens(size // 5, seed))


@cache
def session(length, seed=0):
    chance, source = random.Random(seed), inspect.getsource(argparse)

    def code(size):
        start = chance.randrange(len(source) - size)
        return source[start : start + size].strip()

    def step(number):
        thought, text = (
            inputs.tokens(chance.randint(*span), chance.random()) for span in ((10, 150), (5, 35))
        )
        if chance.random() < 0.15:
            arguments, result = {"field_0": f"apply_patch <<END\n{code(800)}\nEND"}, "Applied."
        else:
            arguments = {"field_0": f"cat src/part_{number}.py"}
            result = code(int(chance.triangular(100, 10_000, 100))) + chance.choice(("", "", "\n✓ done"))
        return Step(thought, text, f"call_{number:024}", arguments, result)

    return [step(number) for number in range(length)]


def _tools(count, size):
    for number in range(count):
        kinds = ("string", "integer", "boolean", "string", "string")[: 2 + number % 4]
        fields = {f"field_{n}": {"type": kind, "description": prose(80, n)} for n, kind in enumerate(kinds)}
        schema = {"type": "object", "properties": fields, "required": ["field_0"]}
        yield {"name": f"tool_{number}", "description": prose(size - len(compact(schema)), number)}, schema


def codex(steps):
    def message(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    items = [message("developer", "input_text", prose(23_000, 0)), message("user", "input_text", TASK)]
    for step in steps:
        text, thought, arguments, *_ = step.answer
        summary, call = [{"type": "summary_text", "text": thought}], {"call_id": step.call_id}
        items += [
            {"type": "reasoning", "summary": summary, "content": None, "encrypted_content": None},
            message("assistant", "output_text", text),
            {"type": "function_call", "name": "tool_0", "arguments": arguments, **call},
            {"type": "function_call_output", "output": step.result, **call},
        ]
    tools = [{"type": "function", **tool, "parameters": schema} for tool, schema in _tools(16, 1000)]
    options = {"tool_choice": "auto", "parallel_tool_calls": True, "reasoning": {"summary": "auto"}}
    options |= {"store": False, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "0" * 36}
    # Codex writes these in another order each time.
    metadata = [(f"x-codex-{number}", prose(150, number)) for number in range(8)]
    random.Random(len(steps)).shuffle(metadata)
    options["client_metadata"] = dict(metadata)
    return {"model": MODEL, "stream": True, "input": items, "tools": tools, **options}


def claude(steps):
    mark = {"cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": TASK}]}]
    for step in steps:
        said = [
            {"type": "thinking", "thinking": step.answer.reasoning, "signature": ""},
            {"type": "text", "text": step.answer.text},
            {"type": "tool_use", "id": step.call_id, "name": "tool_0", "input": step.arguments},
        ]
        result = {"tool_use_id": step.call_id, "type": "tool_result", "content": step.result}
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    messages[-1]["content"][-1] |= mark
    system = [{"type": "text", "text": prose(17_000, 0), **mark}]
    tools = [{**tool, "input_schema": schema} for tool, schema in _tools(21, 2900)]
    options = {"max_tokens": 32_000, "thinking": {"type": "adaptive"}, "stream": True}
    return {"model": MODEL, "messages": messages, "system": system, "tools": tools, **options}


def gemini(steps):
    contents = [{"role": "user", "parts": [{"text": TASK}]}]
    for step in steps:
        call = {"id": step.call_id, "name": "tool_0"}
        said = [{"text": step.answer.text}, {"functionCall": call | {"args": step.arguments}}]
        result = {"functionResponse": call | {"response": {"output": step.result}}}
        contents += [{"role": "model", "parts": said}, {"role": "user", "parts": [result]}]
    tools = [{**tool, "parametersJsonSchema": schema} for tool, schema in _tools(15, 1500)]
    return {
        "contents": contents,
        "systemInstruction": {"role": "user", "parts": [{"text": prose(25_000, 0)}]},
        "tools": [{"functionDeclarations": tools}],
        "generationConfig": {"temperature": 1, "thinkingConfig": {"includeThoughts": True}},
    }


#: Each agent's name, its dialect, and what makes its request from the steps so far.
AGENTS = {
    "codex": ("Codex", "responses", codex),
    "claude": ("Claude Code", "anthropic", claude),
    "gemini": ("Gemini CLI", "gemini", gemini),
}


def carries(chat_request, steps):
    """Whether a Chat request has tools, and every call and result of these steps."""
    body = json.loads(chat_request)
    calls = [call["function"] for message in body["messages"] for call in message.get("tool_calls") or ()]
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    return (
        bool(body["tools"])
        and [json.loads(call["arguments"]) for call in calls] == [step.arguments for step in steps]
        and results == [step.result for step in steps]
    )
