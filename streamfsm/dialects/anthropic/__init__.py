"""Anthropic Messages."""

from functools import cache

from streamfsm.dialects.anthropic import api
from streamfsm.dialects.dialect import Dialect, StreamSide, Wire, on_first_use


@cache
def _streams() -> StreamSide:
    from streamfsm.dialects.anthropic.stream_reader import SHAPE, AnthropicReader
    from streamfsm.dialects.anthropic.stream_writer import AnthropicWriter

    return StreamSide(AnthropicReader, AnthropicWriter, SHAPE)


DIALECT = Dialect(
    name="anthropic",
    wire=Wire(
        "/v1",
        "/messages",
        "x-api-key",
        token_count="/messages/count_tokens",
        required_headers={"anthropic-version": "2023-06-01"},
        kept_headers=("anthropic-version", "anthropic-beta"),
    ),
    mark=rb'"type"\s*:\s*"(?:message_start|content_block_)|"stop_sequence"\s*:',
    error_body=api.error_body,
    model_entry=api.model_entry,
    model_list=api.model_list,
    token_count=api.token_count,
    count_request=api.count_request,
    streams=_streams,
    request_reader=on_first_use(f"{__name__}.request_reader:READER"),
    request_writer=on_first_use(f"{__name__}.request_writer:WRITER"),
    search_forms=on_first_use(f"{__name__}.search:FORMS"),
)
