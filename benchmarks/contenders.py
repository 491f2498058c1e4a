"""Each library, driven in process from upstream SSE events to client SSE bytes.

A driver imports its library when it is made, so that no import is timed and a process loads only the library
that it measures. What a library does not do itself (finding the JSON in an
event, writing an event) is added in the cheapest way.
"""

import asyncio
import datetime
import json
from collections import deque

from benchmarks.inputs import REQUESTS

REQUEST = REQUESTS["responses"]
MODEL = REQUEST["model"]
ROSETTA_NAMES = {
    "chat": "openai_chat",
    "responses": "openai_responses",
    "anthropic": "anthropic",
    "gemini": "google",
}


def json_texts(events):
    for event in events:
        _, found, data = event.partition(b"data:")
        if found and not data.startswith(b" [DONE]"):
            yield data


class Streamfsm:
    def __init__(self):
        import msgspec

        import streamfsm

        self.library = streamfsm
        self.encode = msgspec.json.encode

    def translate(
        self, events, upstream="chat", client="responses", with_request=False, custom=False, **options
    ):
        if with_request or custom:
            request = (
                REQUESTS[client] | {"tools": [{"type": "custom", "name": "shell"}]}
                if custom
                else REQUESTS[client]
            )
            translator = self.library.convert_request(request, client, upstream).translator(**options)
        else:
            translator = self.library.Translator(upstream, client, **options)
        return b"".join([*map(translator.feed, events), translator.close()])

    def send_on(self, events):
        """As a proxy does, which keeps no frame."""
        translator = self.library.Translator()
        deque(map(translator.feed, events), 0)
        translator.close()

    def convert(self, body, **options):
        return self.encode(self.library.convert_request(body, **options).body)

    def fast_path_hits(self, events):
        translator = self.library.Translator()
        for event in events:
            translator.feed(event)
        return translator.fast_path_hits

    def is_compiled(self):
        """Whether the splicer is, and whether the stream modules are."""
        from streamfsm.version import STREAM_MODULES_COMPILED
        from streamfsm.wire.fastpath import COMPILED

        return COMPILED, STREAM_MODULES_COMPILED


class Rosetta:
    def __init__(self):
        from llm_rosetta.gateway.transport.sse_format import SSE_FORMATTERS
        from llm_rosetta.pipeline import ConversionPipeline

        self.formatters = SSE_FORMATTERS
        self.pipeline = ConversionPipeline

    def translate(self, events, upstream="chat", client="responses", with_request=True):
        pipeline = self.pipeline(ROSETTA_NAMES[client], ROSETTA_NAMES[upstream])
        # It has no stream processor until it has converted a request, so `with_request` changes nothing.
        pipeline.convert_request(dict(REQUESTS[client]))
        process = pipeline.create_stream_processor().process_chunk
        write = self.formatters[ROSETTA_NAMES[client]]
        frames = [write(event) for data in json_texts(events) for event in process(json.loads(data.decode()))]
        return "".join(frames).encode()

    def convert(self, body, client="responses", model=None):
        pipeline = self.pipeline(ROSETTA_NAMES[client], "openai_chat")
        request = json.loads(body) | ({"model": model} if model else {})
        return json.dumps(pipeline.convert_request(request)).encode()


class AsyncPeer:
    """A library whose Chat-to-Responses translator is an async iterator of pydantic events."""

    def __init__(self):
        self.runner = asyncio.Runner()

    def translate(self, events):
        async def collect():
            return [
                f"event: {getattr(event.type, 'value', event.type)}\n"
                f"data: {event.model_dump_json(exclude_unset=True)}\n\n"
                async for event in self.stream(events)
            ]

        return "".join(self.runner.run(collect())).encode()


class Agents(AsyncPeer):
    def __init__(self):
        from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
        from openai.types.chat import ChatCompletionChunk
        from openai.types.responses import Response

        super().__init__()
        self.handler = ChatCmplStreamHandler
        # Twice as fast as the way that the openai client builds its chunks.
        self.parse = ChatCompletionChunk.model_validate_json
        self.response = Response

    def stream(self, events):
        async def chunks():
            for data in json_texts(events):
                yield self.parse(data)

        settings = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        response = self.response(
            id="resp_0", object="response", created_at=0, model=MODEL, output=[], **settings
        )
        return self.handler.handle_stream(response, chunks(), model=MODEL)


class LiteLLM(AsyncPeer):
    def __init__(self):
        from litellm import CustomStreamWrapper
        from litellm.litellm_core_utils.litellm_logging import Logging
        from litellm.llms.openai.chat.gpt_transformation import OpenAIChatCompletionStreamingHandler
        from litellm.responses.litellm_completion_transformation import streaming_iterator

        super().__init__()
        self.logging = Logging
        self.parser = OpenAIChatCompletionStreamingHandler
        self.wrapper = CustomStreamWrapper
        self.bridge = streaming_iterator.LiteLLMCompletionStreamingIterator

    def stream(self, events):
        async def lines():
            for event in events:
                yield event.decode().strip()

        # The three layers that `litellm.aresponses` stacks on a Chat provider.
        route = {"model": MODEL, "custom_llm_provider": "deepseek", "stream_options": {"include_usage": True}}
        log = self.logging(MODEL, REQUEST["input"], True, "acompletion", datetime.datetime.now(), "0", "0")
        log.update_environment_variables(litellm_params={}, optional_params={}, **route)
        chunks = self.wrapper(self.parser(lines(), sync_stream=False), logging_obj=log, **route)
        return self.bridge(MODEL, chunks, REQUEST["input"], {"tools": REQUEST["tools"]}, "deepseek")
