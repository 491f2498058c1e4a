"""One upstream connection, fed by hand: what it hands on, and when it may be used again."""

import asyncio
import gzip
import zlib

import pytest

from streamfsm.server.http_client.connection import Connection

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
EOF = object()


def sized(body, extra=b""):
    return b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n%b\r\n%b" % (len(body), extra, body)


class Wire:
    """Both ends of a connection: its transport, and its receiver."""

    def __init__(self):
        self.is_closed = self.is_paused = self.is_kept = False
        self.status, self.pieces, self.problem = None, [], "not ended"
        self.connection = Connection(lambda _: setattr(self, "is_kept", True))
        self.connection.connection_made(self)
        self.connection.ask(b"", b"", self)

    def writelines(self, data):
        pass

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.is_closed

    def abort(self):
        self.is_closed = True

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False

    def head_received(self, status, headers):
        self.status, self.headers = status, headers

    def body_received(self, data):
        self.pieces.append(data)

    def body_ended(self, problem):
        assert self.problem == "not ended"
        self.problem = problem
        self.connection.release()


async def turns(count=200):
    for _ in range(count):
        await asyncio.sleep(0)


def fed(*arrivals):
    async def main():
        wire = Wire()
        for data in arrivals:
            if isinstance(data, bytes):
                wire.connection.data_received(data)
            else:
                wire.is_closed = True
                wire.connection.connection_lost(None if data is EOF else data)
        await turns()
        return wire

    return asyncio.run(main())


@pytest.mark.parametrize(
    "answer",
    [
        sized(b"hello"),
        CHUNKED + b"2\r\nhe\r\n3;x=1\r\nllo\r\n0\r\nx-trailer: 1\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early\r\nlink: a\r\n\r\n" + sized(b"hello"),
        b"HTTP/1.1 200 OK\ncontent-length: 5\n\nhello",
        sized(gzip.compress(b"he") + gzip.compress(b"llo"), b"Content-Encoding: GZIP\r\n"),
        sized(zlib.compress(b"hello"), b"content-encoding: deflate\r\n"),
    ],
)
def test_an_answer_is_the_same_however_it_arrives(answer):
    for arrivals in ([answer], [bytes([byte]) for byte in answer]):
        wire = fed(*arrivals)
        assert (wire.status, b"".join(wire.pieces), wire.problem, wire.is_kept) == (200, b"hello", None, True)
        assert not {"link", "x-trailer"} & wire.headers.keys()


@pytest.mark.parametrize(
    ("arrivals", "body", "problem"),
    [
        ([b"HTTP/1.1 200 OK\r\n\r\nhello", EOF], b"hello", None),
        ([sized(b"hello", b"connection: close\r\n")], b"hello", None),
        ([sized(b"hello") + sized(b"PRIVATE")], b"hello", None),
        ([sized(b"hello") + b"PRIVATE"], b"hello", None),
        ([sized(b"hello")[:-2], EOF], b"hel", "before the end"),
        (
            [CHUNKED + b"2\r\nhe\r\n", ConnectionResetError(104, "reset")],
            b"he",
            "ConnectionResetError: reset",
        ),
        ([CHUNKED + b"2\r\nhe\r\nPRIVATE"], b"he", "not valid HTTP"),
        ([b"data: PRIVATE\n\n"], b"", "not valid HTTP"),
        ([EOF], b"", "closed the connection"),
        ([b"HTTP/1.1 200 OK\r\nx: ", *[b"y" * 100_000] * 3], b"", "headers are longer"),
        ([sized(b"PRIVATE", b"content-encoding: gzip\r\n")], b"", "damaged"),
        ([sized(b"PRIVATE", b"content-encoding: br\r\n")], b"", "compressed with br"),
    ],
)
def test_a_connection_in_doubt_is_not_kept_and_its_bytes_are_not_quoted(arrivals, body, problem):
    wire = fed(*arrivals)
    assert (b"".join(wire.pieces), wire.is_kept, wire.is_closed) == (body, False, True)
    assert wire.problem is None if problem is None else problem in wire.problem
    assert "PRIVATE" not in (wire.problem or "")


def test_bytes_on_an_idle_connection_close_it():
    wire = fed(sized(b"hello"), b"late")
    assert (wire.pieces, wire.is_closed) == ([b"hello"], True)


def test_gzip_unfolds_a_slice_in_each_turn_of_the_loop_and_not_while_paused():
    body = b":\n\n" * 1_000_000

    async def main():
        wire = Wire()
        wire.connection.data_received(sized(gzip.compress(body), b"content-encoding: gzip\r\n"))
        wire.connection.pause()
        await turns()
        assert (len(wire.pieces), wire.is_paused) == (1, True)
        wire.connection.resume()
        await turns()
        return wire

    wire = asyncio.run(main())
    assert b"".join(wire.pieces) == body and max(map(len, wire.pieces)) < 70_000
    assert (wire.problem, wire.is_kept, wire.is_paused) == (None, True, False)


def test_a_connection_that_closed_before_it_was_asked_says_so():
    async def main():
        wire = Wire()
        wire.is_closed = True
        wire.connection.ask(b"", b"", wire)
        await turns(2)
        return wire.problem

    assert asyncio.run(main()) == "it closed the connection"
