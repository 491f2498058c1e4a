"""Google Gemini."""

from functools import cache

from streamfsm.dialects.dialect import Dialect, StreamSide, Wire, on_first_use
from streamfsm.dialects.gemini import api


@cache
def _streams() -> StreamSide:
    from streamfsm.dialects.gemini.stream_reader import SHAPE, GeminiReader
    from streamfsm.dialects.gemini.stream_writer import GeminiWriter

    return StreamSide(GeminiReader, GeminiWriter, SHAPE)


DIALECT = Dialect(
    name="gemini",
    wire=Wire(
        "/v1beta",
        "/models/(?P<model>.{1,256}):(?P<verb>generateContent|streamGenerateContent)",
        "x-goog-api-key",
        token_count="/models/(?P<model>.{1,256}):countTokens",
    ),
    mark=rb'"(?:candidates|promptFeedback)"\s*:',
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
