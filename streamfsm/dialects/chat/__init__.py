"""OpenAI Chat Completions."""

from functools import cache

import streamfsm.dialects.openai_api as openai_api
from streamfsm.dialects.dialect import Dialect, RequestSide, StreamSide, Wire


@cache
def _streams() -> StreamSide:
    from streamfsm.dialects.chat.stream_reader import SHAPE, ChatReader
    from streamfsm.dialects.chat.stream_writer import ChatWriter

    return StreamSide(ChatReader, ChatWriter, SHAPE, think_tags=True)


@cache
def _requests() -> RequestSide:
    from streamfsm.dialects.chat.request_side import REQUEST_SIDE

    return REQUEST_SIDE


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
    requests=_requests,
)
