"""Three strict providers. Each checks a request, and writes an answer as (content frames, closing frames).

`history` returns the tool results after each of the model's earlier turns, in the order of the calls.
"""

import json
from base64 import b64encode
from itertools import count, pairwise

from tests.e2e.script import pieces, thought
from tests.request.strict_chat import check_chat_request

CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def frame(data, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def exchanges(messages, model, has_call):
    """(The model's turn, the reply) wherever the model made calls. The user must speak first and last."""
    roles = [message["role"] for message in messages]
    assert roles == ["user", model] * (len(roles) // 2) + ["user"], roles
    return [pair for pair in zip(messages[1::2], messages[2::2], strict=True) if has_call(pair[0])]


class Signing:
    """Signs every answer afresh, so that a spoiled answer's signature does not pass for its retry's."""

    def __init__(self):
        self.signatures = {}  # the latest, by turn
        self._serials = count()

    def sign(self, turn):
        self.signatures[turn] = b64encode(b"\xfb\xff answer %d" % next(self._serials)).decode()  # has + and /
        return self.signatures[turn]


class Chat:
    name = "chat"
    base = "/v1"

    def streams(self, path, headers, body):
        assert path == "/v1/chat/completions", path
        assert headers["authorization"] == "Bearer dummy"
        return body.get("stream", False)

    def tools(self, body):
        return {t["function"]["name"]: t["function"].get("parameters") for t in body.get("tools", ())}

    def history(self, body):
        check_chat_request(body)
        turns, results = [], {}
        for message in reversed(body["messages"]):
            if message["role"] == "tool":
                results[message["tool_call_id"]] = json.dumps(message["content"])
            elif message.get("tool_calls"):
                turns.insert(0, [results.pop(call["id"]) for call in message["tool_calls"]])
        return turns

    def stream(self, answer, length):
        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return frame({**self._envelope("chat.completion.chunk"), "choices": [choice]})

        content = [chunk({"role": "assistant", "content": ""})]
        content += [chunk({"reasoning_content": piece}) for piece in pieces(thought(answer.turn))]
        content += [chunk({"content": piece}) for piece in pieces(answer.text)]
        for index, call in enumerate(self._calls(answer)):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            content.append(chunk({"tool_calls": [opening]}))
            content += [
                chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
                for piece in pieces(call["function"]["arguments"])
            ]
        usage = frame({**self._envelope("chat.completion.chunk"), "choices": [], "usage": CHAT_USAGE})
        return content, [chunk({}, self._finish(answer, length)), usage, b"data: [DONE]\n\n"]

    def whole(self, answer, length):
        message = {"role": "assistant", "content": answer.text, "tool_calls": self._calls(answer) or None}
        message["reasoning_content"] = thought(answer.turn)
        choice = {"index": 0, "message": message, "finish_reason": self._finish(answer, length)}
        return {**self._envelope("chat.completion"), "choices": [choice], "usage": CHAT_USAGE}

    def _envelope(self, kind):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "scripted"}

    def _finish(self, answer, length):
        return "length" if length else "tool_calls" if answer.calls else "stop"

    def _calls(self, answer):
        # Ids restart on every turn, as some providers' do. Claude Code loses a call whose id it has seen.
        return [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for n, (name, args) in enumerate(answer.calls)
        ]


class Anthropic(Signing):
    name = "anthropic"
    base = "/v1"

    def streams(self, path, headers, body):
        assert path == "/v1/messages", path
        assert headers["x-api-key"] == "dummy" and headers["anthropic-version"]
        return body.get("stream", False)

    def tools(self, body):
        return {tool["name"]: tool["input_schema"] for tool in body["tools"] if "input_schema" in tool}

    def history(self, body):
        assert body["max_tokens"] > 0
        turns = []
        for turn, (said, reply) in enumerate(exchanges(body["messages"], "assistant", self._has_call)):
            thinking = (
                {"type": "thinking", "thinking": thought(turn), "signature": self.signatures[turn]},
                {"type": "redacted_thinking", "data": "EmwK" + self.signatures[turn]},
            )
            assert said["content"][0]["type"] == "thinking", f"turn {turn} must begin with thinking: {said}"
            assert thinking in pairwise(said["content"]), f"turn {turn} lost its thinking: {said}"
            ids = [block["id"] for block in said["content"] if block["type"] == "tool_use"]
            results = {block.get("tool_use_id"): block for block in reply["content"][: len(ids)]}
            assert set(results) == set(ids), f"results must come first: {reply}"
            turns.append([json.dumps(results[id]["content"]) for id in ids])
        return turns

    def _has_call(self, message):
        return any(isinstance(block, dict) and block["type"] == "tool_use" for block in message["content"])

    def stream(self, answer, length):
        def deltas(kind, field, text):
            return [{"type": kind, field: piece} for piece in pieces(text)]

        turn, signature = answer.turn, self.sign(answer.turn)
        signed = {"type": "signature_delta", "signature": signature}
        blocks = [
            (
                {"type": "thinking", "thinking": "", "signature": ""},
                [*deltas("thinking_delta", "thinking", thought(turn)), signed],
            ),
            ({"type": "redacted_thinking", "data": "EmwK" + signature}, []),
            ({"type": "text", "text": ""}, deltas("text_delta", "text", answer.text)),
        ]
        for n, (name, arguments) in enumerate(answer.calls):
            start = {"type": "tool_use", "id": f"toolu_{turn}_{n}", "name": name, "input": {}}
            blocks.append((start, deltas("input_json_delta", "partial_json", json.dumps(arguments))))
        message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "scripted"}
        message |= {"content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}
        content = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (start, parts) in enumerate(blocks):
            content.append({"type": "content_block_start", "index": index, "content_block": start})
            content += [{"type": "content_block_delta", "index": index, "delta": part} for part in parts]
            content.append({"type": "content_block_stop", "index": index})
        stop = "max_tokens" if length else "tool_use" if answer.calls else "end_turn"
        closing = [
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}},
            {"type": "message_stop"},
        ]
        return [frame(event, named=True) for event in content], [frame(e, named=True) for e in closing]


class Gemini(Signing):
    name = "gemini"
    base = "/v1beta"

    def streams(self, path, headers, body):
        assert path.startswith("/v1beta/models/"), path
        assert headers["x-goog-api-key"] == "dummy"
        assert "model" not in body and "stream" not in body
        return path.endswith(":streamGenerateContent?alt=sse")

    def tools(self, body):
        return {
            declaration["name"]: declaration.get("parametersJsonSchema") or declaration.get("parameters")
            for tool in body["tools"]
            for declaration in tool.get("functionDeclarations", ())
        }

    def history(self, body):
        turns = []
        for turn, (said, reply) in enumerate(exchanges(body["contents"], "model", self._has_call)):
            calls = [part for part in said["parts"] if "functionCall" in part]
            signatures = [part.get("thoughtSignature") for part in calls]
            assert signatures[0] == self.signatures[turn], f"turn {turn} lost its signature: {said}"
            assert not any(signatures[1:]), f"only the first call was signed: {said}"
            results = [part["functionResponse"] for part in reply["parts"] if "functionResponse" in part]
            assert [r["name"] for r in results] == [part["functionCall"]["name"] for part in calls], reply
            turns.append([json.dumps(dict(result["response"])) for result in results])
        return turns

    def _has_call(self, content):
        return any("functionCall" in part for part in content["parts"])

    def stream(self, answer, length):
        def chunk(part, **more):
            candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **more}
            usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
            return frame({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "scripted"})

        parts = [{"text": piece, "thought": True} for piece in pieces(thought(answer.turn))]
        parts += [{"text": piece} for piece in pieces(answer.text)]
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.calls]
        if calls:
            calls[0]["thoughtSignature"] = self.sign(answer.turn)
        finish = chunk({"text": ""}, finishReason="MAX_TOKENS" if length else "STOP")
        return [chunk(part) for part in parts + calls], [finish]
