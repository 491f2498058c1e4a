"""OpenAI Responses."""

from functools import cache

import streamfsm.dialects.openai_api as openai_api
from streamfsm.dialects.dialect import Dialect, StreamSide, Wire, on_first_use


@cache
def _streams() -> StreamSide:
    from streamfsm.dialects.responses.stream_reader import SHAPE, ResponsesReader
    from streamfsm.dialects.responses.stream_writer import ResponsesWriter

    return StreamSide(ResponsesReader, ResponsesWriter, SHAPE)


DIALECT = Dialect(
    name="responses",
    wire=Wire(
        "/v1",
        "/responses",
        "authorization",
        "Bearer ",
        token_count="/responses/input_tokens",
        kept_headers=("openai-beta", "openai-organization", "openai-project"),
    ),
    mark=rb'"type"\s*:\s*"response\.|"object"\s*:\s*"response"',
    error_body=openai_api.error_body,
    token_count=lambda total: {"object": "response.input_tokens", "input_tokens": total},
    streams=_streams,
    request_reader=on_first_use(f"{__name__}.request_reader:READER"),
    request_writer=on_first_use(f"{__name__}.request_writer:WRITER"),
    search_forms=on_first_use(f"{__name__}.search:FORMS"),
)
