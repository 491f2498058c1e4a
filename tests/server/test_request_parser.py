"""What a client's bytes mean does not depend on how they arrive."""

import random
from itertools import pairwise

import pytest

from streamfsm.core.failure import ApiError
from streamfsm.server.run.request_parser import RequestParser

REQUESTS = [
    b"GET /v1/models/a%20b?key=k HTTP/1.1\r\nHost: a \r\nx-empty:\r\n\r\n",
    b"POST /v1/responses HTTP/1.1\r\ncontent-length: 5\r\nexpect: 100-continue\r\n\r\nhello",
    b"POST /m HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nt: 1\r\n\r\n",
    b"POST /h2 HTTP/1.1\r\nconnection: upgrade\r\nupgrade: h2c\r\ncontent-length: 5\r\n\r\nhello",
    b"HEAD /health HTTP/1.0\r\n\r\n",
]


def parsed(*pieces):
    """The messages, and the status of any refusal."""
    parser, status = RequestParser(), None
    try:
        for piece in pieces:
            assert parser.feed(piece) == b""
    except ApiError as error:
        status = error.status
    return [
        (m.method, m.path, m.query, m.headers, b"".join(m.pieces), m.is_whole) for m in parser.messages
    ], status


def test_each_kind_of_request_is_read():
    messages, status = parsed(b"".join(REQUESTS))
    assert messages[0] == ("GET", "/v1/models/a b", "key=k", {"host": "a", "x-empty": ""}, b"", True)
    assert [message[4] for message in messages] == [b"", b"hello", b"hello", b"hello", b""]
    assert status is None and "t" not in messages[2][3] and "upgrade" not in messages[3][3]


@pytest.mark.parametrize("damages", [0, 1, 3])
def test_any_cut_of_any_bytes_gives_the_same_requests(damages):
    chance = random.Random(damages)
    for _ in range(2000):
        sent = bytearray(b"".join(chance.choices(REQUESTS, k=3)))
        for _ in range(damages):
            at = chance.randrange(len(sent))
            sent[at : at + chance.randrange(3)] = chance.choice(
                [b"", b"\r\n", b" ", b":", b"9", b"\0", b"\xff"]
            )
        cuts = sorted([0, len(sent), *chance.choices(range(len(sent)), k=chance.choice([1, 5, 100]))])
        pieces = [bytes(sent[start:end]) for start, end in pairwise(cuts) if start < end]
        assert parsed(*pieces) == parsed(bytes(sent)), sent
