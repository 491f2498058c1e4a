"""A dialect that exists only to show that a new one is a folder and one line.

An event is one object with one key: `model`, `say`, `call`, `arguments`, `finish`, `error` or `end`.
"""

from streamfsm.dialects.dialect import Dialect, StreamSide, Wire
from tests.support.fifth.requests import READER, WRITER
from tests.support.fifth.streams import SHAPE, FifthReader, FifthWriter, error_body

DIALECT = Dialect(
    name="fifth",
    wire=Wire("/v5", "/answer", "x-fifth-key"),
    mark=rb'"say"\s*:',
    error_body=error_body,
    streams=lambda: StreamSide(FifthReader, FifthWriter, SHAPE),
    request_reader=lambda: READER,
    request_writer=lambda: WRITER,
)
