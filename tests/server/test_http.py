"""HTTP as clients really speak it."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import time
from email.utils import parsedate_to_datetime

import pytest

from streamfsm import Limits
from streamfsm.gateway import Head
from streamfsm.server.run.socket_sender import encode_head
from tests.support.rig import (
    ASK,
    DONE,
    HEL,
    STOP,
    WHOLE_ASK,
    chunk,
    ending,
    error_of,
    eventually,
    on_both_hosts,
    raw_request,
    text_of,
    whole,
)

BODY = json.dumps(ASK).encode()
OFFER = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] given) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString(given[1]);
        var request = HttpRequest.newBuilder(URI.create(given[0])).POST(body).build();
        var client = HttpClient.newHttpClient();
        System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20)


def post(headers=b"", body=BODY, version=b"1.1"):
    head = b"POST /v1/responses HTTP/%b\r\nhost: localhost\r\ncontent-length: %d\r\n" % (version, len(body))
    return head + headers + b"\r\n" + body


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def all_of(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


@pytest.mark.parametrize("pause_at", [0, 60, len(post(OFFER)) - len(BODY), len(post(OFFER)) - 3])
def test_an_offer_of_http2_is_declined_and_its_body_kept(proxy, pause_at):
    with connect(proxy()) as connection:
        for _ in range(2):
            connection.sendall(post(OFFER)[:pause_at])
            time.sleep(0.02)
            connection.sendall(post(OFFER)[pause_at:])
            assert text_of(response_on(connection).read()) == "Hello"


def test_each_response_has_the_date_of_its_own_second(proxy):
    client, dates = proxy(), []
    for pause in (0, 1.05):
        time.sleep(pause)
        dates.append(parsedate_to_datetime(client.get("/health").headers["date"]).timestamp())
    assert dates[0] < dates[1] and abs(dates[1] - time.time()) < 60


@pytest.mark.parametrize("program", ["curl", "java"])
def test_real_clients_that_offer_http2_get_an_answer(proxy, tmp_path, program):
    if not (path := shutil.which("javac" if program == "java" else program) and shutil.which(program)):
        pytest.skip(f"needs {program}")
    url = str(proxy().base_url.join("/v1/responses"))
    (tmp_path / "Ask.java").write_text(JAVA)
    arguments = ["Ask.java", url, BODY] if program == "java" else ["-sS", "--http2", url, "-d", BODY]
    done = subprocess.run(
        [path, *arguments], cwd=tmp_path, env={}, capture_output=True, timeout=120, check=True
    )
    assert text_of(done.stdout) == "Hello"


@pytest.mark.parametrize("host", ["create_app"])
def test_a_host_that_drops_the_body_of_an_offer_is_named_as_the_cause(proxy):
    answer = proxy().post("/v1/responses", json=ASK, headers={"connection": "upgrade", "upgrade": "h2c"})
    assert answer.status_code == 200 or "--http h11" in error_of(answer)[1]


def test_http_1_0_gets_no_chunks(proxy):
    with connect(proxy()) as connection:
        connection.sendall(post(version=b"1.0"))
        head, _, body = all_of(connection).partition(b"\r\n\r\n")
    assert b"chunked" not in head and body.startswith(b"event: ")
    assert ending(body) == ("response.completed", None)


@pytest.mark.parametrize("body", [ASK, WHOLE_ASK])
def test_a_client_that_closes_its_sending_side_gets_its_answer(upstream, proxy, body):
    answer = upstream.script
    upstream.script = lambda handler: (time.sleep(0.2), answer(handler))
    with raw_request(proxy(), body) as connection:
        connection.shutdown(socket.SHUT_WR)
        response = response_on(connection)
        assert response.status == 200 and b'"status":"completed"' in response.read()


@pytest.mark.parametrize("size", [1, 200_000])
def test_a_client_that_leaves_right_after_asking_is_not_taken_for_half_closed(
    upstream, proxy, receipts, size
):
    upstream.script = lambda handler: handler.stall()
    with raw_request(proxy(), WHOLE_ASK | {"input": "x" * size}):
        eventually(lambda: upstream.seen)
    assert upstream.hung_up.wait(20) and eventually(lambda: receipts)[0].outcome == "disconnected"


@pytest.mark.parametrize("headers", [b"", b"connection: close\r\n"])
def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(proxy, headers):
    with connect(proxy(limits=Limits(max_request_bytes=1000))) as connection:
        connection.sendall(post(headers, b" " * 20_000_000))
        assert response_on(connection).status == 413


def test_a_refusal_of_a_body_that_was_only_announced_ends_the_connection(proxy):
    client, request = proxy(token="the-token"), post(b"expect: 100-continue\r\n")
    with connect(client) as connection:
        connection.sendall(request.removesuffix(BODY))
        assert b"connection: close" in all_of(connection)
    with connect(client) as connection:
        for _ in range(2):
            connection.sendall(post(b"expect: 100-continue\r\nauthorization: Bearer the-token\r\n"))
            assert text_of(response_on(connection).read()) == "Hello"


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (b"POST /v1/responses HTTP/1.1\r\nhost: local", [b"408"]),
        (post()[:-5], [b"401"]),
        (b"GET /health HTTP/1.1\r\n\r\nGET /hea", [b"200"]),
    ],
    ids=["nothing", "half a head", "half a refused body", "half a second head"],
)
def test_a_connection_that_asks_nothing_whole_is_closed(proxy, sent, statuses):
    with connect(proxy(token="the-token", idle_timeout=0.3)) as connection:
        connection.sendall(sent)
        if statuses in ([b"401"], [b"200"]):
            time.sleep(0.1)
            connection.sendall(b"l")
        got = [part[:3] for part in all_of(connection).split(b"HTTP/1.1 ")[1:]]
    assert got[:1] == statuses


def test_what_is_not_http_gets_400(proxy):
    with connect(proxy()) as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert all_of(connection).startswith(b"HTTP/1.1 400")


@on_both_hosts
@pytest.mark.parametrize("body", [ASK, WHOLE_ASK])
def test_a_slow_but_steady_reader_is_not_taken_for_stalled(upstream, proxy, receipts, body):
    words = "y" * (2_500_000 if body is ASK else 12_000_000)
    upstream.answers(HEL + chunk(content=words) + STOP + DONE if body is ASK else whole(content=words))
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.connect(("127.0.0.1", proxy(idle_timeout=1.5).base_url.port))
        connection.sendall(post(body=json.dumps(body).encode()))
        response = response_on(connection)
        while response.read(1 << 18):
            time.sleep(0.07)
    assert not response.length and eventually(lambda: receipts)[0].outcome == "completed"


def statuses_in(sent):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", sent)]


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_requests_that_are_sent_at_once_are_answered_in_turn(proxy, receipts, step):
    chunked = post(body=b"").replace(b"content-length: 0", b"transfer-encoding: chunked")
    chunked += b"3\r\n%b\r\n%x\r\n%b\r\n0\r\norigin: http://trailer\r\n\r\n" % (
        BODY[:3],
        len(BODY) - 3,
        BODY[3:],
    )
    lost, last = post().replace(b"/v1/responses", b"/nowhere"), post(b"connection: close\r\n")
    sent = post() + b"HEAD /health HTTP/1.1\r\n\r\n" + lost + chunked + post(OFFER) + last + post()
    with connect(proxy()) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(sent) - len(post()), step):
            connection.sendall(sent[start : start + step])
        answers = all_of(connection)
    assert statuses_in(answers) == [200, 200, 404, 200, 200, 200] and b'"ok"' not in answers
    assert answers.count(b"event: response.completed") == answers.count(b"\r\n0\r\n\r\n") == 4
    assert [receipt.status for receipt in receipts] == [200, 404, 200, 200, 200]


def test_thousands_of_requests_at_once_are_all_answered(proxy):
    with connect(proxy()) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 2999 + b"GET /health HTTP/1.0\r\n\r\n")
        assert statuses_in(all_of(connection)) == [200] * 3000


def test_a_body_that_is_announced_is_asked_for(proxy):
    with connect(proxy()) as connection:
        connection.sendall(post(b"expect: 100-continue\r\n").removesuffix(BODY))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert text_of(response_on(connection).read()) == "Hello"


@pytest.mark.parametrize(
    "sent",
    [
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        b"GET /caf\xe9 HTTP/1.1\r\n\r\n",
        post(b"content-length: 1\r\n"),
        post(b"transfer-encoding: chunked\r\n"),
        post(body=b"").replace(b"content-length: 0", b"transfer-encoding: chunked") + b"no size\r\n",
    ],
    ids=["a tunnel", "a raw byte", "two lengths", "two framings", "a bad chunk"],
)
@pytest.mark.parametrize("pause", [0, 0.05])
def test_a_malformed_request_gets_one_400_and_reaches_no_provider(upstream, proxy, receipts, sent, pause):
    client = proxy()
    with connect(client) as connection:
        connection.sendall(sent[:-9])
        time.sleep(pause)
        connection.sendall(sent[-9:])
        assert statuses_in(all_of(connection)) == [400]
    assert not upstream.seen and "streamfsm_requests_in_flight 0.0" in client.get("/metrics").text
    assert len(receipts) == sent.endswith(b"no size\r\n")  # The others have no head to speak of.


@pytest.mark.parametrize("cause", ["a stall", "junk"])
def test_an_http_1_0_stream_that_is_cut_never_ends_cleanly(upstream, proxy, receipts, cause):
    def flood(handler):
        handler.begin()
        for _ in range(20_000):
            handler.write(chunk(content="x" * 16_000))

    upstream.script = flood
    with connect(proxy(idle_timeout=0.5 if cause == "a stall" else 60)) as connection:
        connection.sendall(post(b"connection: keep-alive\r\n", version=b"1.0"))
        connection.recv(1)
        if cause == "junk":
            connection.sendall(b"\x16 junk\r\n")
        eventually(lambda: receipts)
        with pytest.raises(ConnectionResetError):
            all_of(connection)


def test_a_half_close_after_several_requests_loses_none(proxy):
    with connect(proxy()) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 3)
        connection.shutdown(socket.SHUT_WR)
        assert statuses_in(all_of(connection)) == [200] * 3


def test_every_line_of_a_repeated_header_counts(proxy, receipts):
    client, ids = proxy(), b"X-Request-Id: a\r\nx-request-id: b\r\nX-Request-Id: c\r\n"
    with connect(client) as connection:
        connection.sendall(post(ids + b"connection: close\r\n" + OFFER))
        assert statuses_in(all_of(connection)) == [200] and receipts[0].request_id == "c"
    with connect(client) as connection:
        connection.sendall(post(b"x-again: 1234567890\r\n" * 7000))
        assert statuses_in(all_of(connection)) == [431]


def test_a_header_that_could_break_its_line_is_left_out():
    head = encode_head(Head(200, {"a": "1\r\nset-cookie: b", "c": "2"}, False), True)
    assert head.endswith(b"GMT\r\nc: 2\r\n\r\n")
