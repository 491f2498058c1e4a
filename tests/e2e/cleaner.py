"""A model that cleans a folder for any framework, and demands its own words back in every later request."""

import json
from collections import defaultdict

from tests.e2e.script import Answer, thought
from tests.request.strict_chat import check_chat_request

COMMANDS = ["ls build", "rm -r build/cache"]
DONE = "The cache is gone, and it took\n\ntwo steps."
FOLLOW_UP, NOTHING_LEFT = "Is anything left?", "Nothing is left to remove."
TALLY = {"folder": "build/caché", "files_removed": 3}


def call(turn, command):
    return Answer(turn, [("shell", {"command": command})])


# The model's turns, each with what must follow it.
CONVERSATION = [
    (call(0, COMMANDS[0]), "tool", f"output of {COMMANDS[0]}"),
    (call(1, COMMANDS[1]), "tool", f"output of {COMMANDS[1]}"),
    (Answer(2, [], DONE), "user", FOLLOW_UP),
    (Answer(3, [], NOTHING_LEFT), None, None),
]


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Cleaner:
    """The first prompt is `JOB TASK`, where TASK is `converse`, `report`, `whole` or a fault to answer with.

    With `wants_reasoning` it is like DeepSeek, which needs the reasoning of each turn that made calls.
    """

    def __init__(self, wants_reasoning):
        self.wants_reasoning = wants_reasoning
        self.requests = defaultdict(list)  # by job

    def __call__(self, body):
        first, *history = (message for message in body["messages"] if message["role"] != "system")
        job, task = text_of(first).split()[:2]
        self.requests[job].append(body)
        check_chat_request(self._without_reasoning(body))
        if task == "report":
            return self._report(body), None
        assert [tool["function"]["name"] for tool in body["tools"]] == ["shell"]
        if task == "converse":
            return self._converse(history), None
        if any(message["role"] == "tool" for message in history):
            return Answer(1, [], DONE), None
        return call(0, COMMANDS[1]), None if task == "whole" else task

    def _without_reasoning(self, body):
        if not self.wants_reasoning:
            return body
        messages = [
            {k: v for k, v in message.items() if k != "reasoning_content"} for message in body["messages"]
        ]
        return {**{k: v for k, v in body.items() if k != "thinking"}, "messages": messages}

    def _converse(self, history):
        turns = zip(history[::2], history[1::2], strict=True)
        for (said, reply), (answer, role, content) in zip(turns, CONVERSATION, strict=False):
            assert (said["role"], text_of(said)) == ("assistant", answer.text), said
            functions = [made["function"] for made in said.get("tool_calls", ())]
            assert [(f["name"], json.loads(f["arguments"])) for f in functions] == answer.calls, said
            if self.wants_reasoning and answer.calls:
                assert said["reasoning_content"] == thought(answer.turn), said
            assert reply["role"] == role and content in text_of(reply), reply
        return CONVERSATION[len(history) // 2][0]

    def _report(self, body):
        assert all(field in json.dumps(body) for field in TALLY), "the model was not told the schema"
        if "tools" in body:  # the framework takes its output as a call
            return Answer(0, [(body["tools"][0]["function"]["name"], TALLY)])
        assert body["response_format"]["type"] == ("json_object" if self.wants_reasoning else "json_schema")
        return Answer(0, [], json.dumps(TALLY))
