"""The vendors' own SDKs reading a stream, over a transport that never opens a socket."""

import anthropic
import httpx2
import openai
from google import genai


def _http(body, content_type="text/event-stream"):
    answer = lambda request: httpx2.Response(200, content=body, headers={"content-type": content_type})  # noqa: E731
    return httpx2.Client(transport=httpx2.MockTransport(answer))


def responses_answer(body):
    with openai.OpenAI(api_key="x", http_client=_http(body)).responses.stream(
        model="m", input="hi"
    ) as stream:
        response = stream.get_final_response()
    reasoning = "".join(
        part.text for item in response.output if item.type == "reasoning" for part in item.summary
    )
    calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    return response.output_text, reasoning, calls


def chat_answer(body):
    client = openai.OpenAI(api_key="x", http_client=_http(body))
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        message = stream.get_final_completion().choices[0].message
    calls = [
        (call.function.name, call.function.arguments)
        for call in message.tool_calls or ()
        if call.type == "function"
    ]
    return message.content or "", getattr(message, "reasoning_content", ""), calls


def anthropic_message(body):
    client = anthropic.Anthropic(api_key="x", http_client=_http(body))
    with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
        return stream.get_final_message()


def anthropic_answer(body):
    blocks = anthropic_message(body).content
    said = lambda kind: "".join(getattr(block, kind) for block in blocks if block.type == kind)  # noqa: E731
    return said("text"), said("thinking"), [(b.name, b.input) for b in blocks if b.type == "tool_use"]


def gemini_answer(body):
    client = genai.Client(api_key="x", http_options={"httpx_client": _http(body)})
    chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
    parts = [
        part for chunk in chunks for candidate in chunk.candidates or () for part in candidate.content.parts
    ]
    said = lambda thought: "".join(part.text or "" for part in parts if bool(part.thought) is thought)  # noqa: E731
    return (
        said(False),
        said(True),
        [(p.function_call.name, p.function_call.args) for p in parts if p.function_call],
    )


ANSWERS = {
    "responses": responses_answer,
    "chat": chat_answer,
    "anthropic": anthropic_answer,
    "gemini": gemini_answer,
}
