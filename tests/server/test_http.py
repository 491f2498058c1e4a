"""HTTP as clients really speak it."""

import http.client
import json
import shutil
import socket
import subprocess
import time
from email.utils import parsedate_to_datetime

import pytest

from streamfsm import Limits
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
