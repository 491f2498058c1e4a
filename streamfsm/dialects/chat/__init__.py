"""OpenAI Chat Completions."""

from functools import cache

import streamfsm.dialects.openai_api as openai_api
from streamfsm.dialects.dialect import Dialect, StreamSide, Wire, on_first_use


@cache
def _streams() -> StreamSide:
    from streamfsm.dialects.chat.stream_reader import SHAPE, ChatReader
    from streamfsm.dialects.chat.stream_writer import ChatWriter

    return StreamSide(ChatReader, ChatWriter, SHAPE, think_tags=True)


DIALECT = Dialect(
    name="chat",
    wire=Wire(
        "/v1",
        "/chat/completions",
        "authorization",
        "Bearer ",
        kept_headers=("openai-beta", "openai-organization", "openai-project"),
    ),
    mark=rb'"choices"\s*:',
    error_body=openai_api.error_body,
    streams=_streams,
    request_reader=on_first_use(f"{__name__}.request_reader:READER"),
    request_writer=on_first_use(f"{__name__}.request_writer:WRITER"),
)
