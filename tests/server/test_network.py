"""The way to the upstream: the proxy variables, TLS, and connections that are used again."""

import asyncio
import ctypes
import select
import shutil
import socket
import ssl
import struct
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import truststore
import uvloop

from streamfsm.server.http_client import pool, request
from streamfsm.server.http_client.tls import TlsLayer
from tests.support.processes import make_certificate
from tests.support.rig import ASK, DONE, HEL, HELLO, STOP, Upstream, chunk, ending, eventually, text_of


def test_the_proxy_variables_are_honoured(proxy, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Upstream().running() as forwarder:
        monkeypatch.setenv("http_proxy", forwarder.url.removesuffix("/v1"))
        assert proxy(upstream="http://provider.invalid/v1").post("/v1/responses", json=ASK).status_code == 200
        assert proxy().post("/v1/responses", json=ASK).status_code == 200  # loopback goes direct
    assert [seen.path for seen in forwarder.seen] == ["http://provider.invalid/v1/chat/completions"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    server = Upstream()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server.running():
        yield server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_is_trusted_only_through_the_ca_variables(
    proxy, monkeypatch, certificate, secure, variable
):
    url = secure.url.replace("http:", "https:")
    assert "certificate verify failed" in proxy(upstream=url).post("/v1/responses", json=ASK).text
    monkeypatch.setenv(variable, str(certificate))
    assert text_of(proxy(upstream=url).post("/v1/responses", json=ASK).content) == "Hello"


def test_tls_goes_through_a_proxys_tunnel(proxy, monkeypatch, certificate, secure):
    def tunnel(handler):
        if handler.headers["proxy-authorization"] != "Basic bWU6cEBzcw==":
            return handler.reply({}, 407)
        handler.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        with socket.create_connection(secure.server_address) as onward:
            other = {onward: handler.connection, handler.connection: onward}
            while (ready := select.select(list(other), [], [], 20)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)

    def through(proxy_url):
        monkeypatch.setenv("https_proxy", proxy_url)
        return proxy(upstream="https://provider.invalid/v1")

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Upstream().running() as forwarder:
        forwarder.script, address = tunnel, f"127.0.0.1:{forwarder.server_port}"
        assert "the proxy answered HTTP 407" in through(address).post("/v1/responses", json=ASK).text
        client = through(f"http://me:p%40ss@{address}")
        assert [text_of(client.post("/v1/responses", json=ASK).content) for _ in "12"] == ["Hello"] * 2
    assert forwarder.seen[-1].path == "provider.invalid:443"
    assert (secure.seen[0].headers["host"], secure.seen[0].headers["proxy-authorization"]) == (
        "provider.invalid",
        None,
    )
    with pytest.raises(ValueError, match="neither http nor https"):
        through("socks5://127.0.0.1:9")


def test_connections_are_reused_and_cookies_are_not(upstream, proxy):
    upstream.answers(HELLO, headers={"set-cookie": "user=first"})
    client = proxy(upstream=upstream.url.replace("127.0.0.1", "localhost"))

    def reused():
        client.post("/v1/responses", json=ASK)
        return len({seen.port for seen in upstream.seen}) < len(upstream.seen)

    eventually(reused)
    assert not any("cookie" in seen.headers for seen in upstream.seen)


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/models"])
def test_a_kept_connection_that_turns_out_closed_costs_no_attempt(
    upstream, proxy, receipts, monkeypatch, path
):
    def once_a_connection(handler):
        if hasattr(handler, "has_answered"):
            dropped.append(handler)
            handler.close_connection = True
        else:
            handler.has_answered = True
            handler.reply(HELLO if handler.body else {"data": []})

    def ask():
        answer = client.post(path, json=ASK) if "responses" in path else client.get(path)
        assert answer.status_code == 200 and "failed" not in answer.text
        return dropped

    monkeypatch.setattr(request, "_STALE_SECONDS", 60)
    upstream.script, dropped, client = once_a_connection, [], proxy()
    eventually(ask)
    assert all(receipt.attempts == 1 for receipt in receipts)


def drop_every_packet(connection):
    """As a router that has forgotten it does. This is SO_ATTACH_FILTER, with a program that returns 0."""
    program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    connection.setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(program)))


async def ask_twice(url, between):
    """The second answer's body."""
    connections = pool.Pool(pool.Network(), 20)
    for step in (between, None):
        collector = request._Collector(asyncio.Future())
        asked = request.Request(connections, url, {}, b"{}", collector)
        response = await asyncio.wait_for(collector.response, 20)
        asked.close(is_reusable=True)
        if step:
            await step(connections)
    connections.close()
    return response.body


@pytest.mark.parametrize(
    ("pause", "keep_alive", "count"),
    [
        (20, "", 1),
        (55, "", 2),
        (3, "timeout=5, max=9", 1),
        (4.5, "timeout=5, max=9", 2),
        (55, "timeout=99", 2),
    ],
)
def test_a_connection_is_kept_across_a_pause_unless_the_server_would_drop_it(
    upstream, pause, keep_alive, count
):
    async def wait(connections):
        connections.close_expired(connections.loop.time() + pause)

    upstream.answers(b"Hello", headers={"keep-alive": keep_alive})
    assert asyncio.run(ask_twice(upstream.url, wait)) == b"Hello"
    assert len({seen.port for seen in upstream.seen}) == count


def test_an_idle_connection_is_closed_with_no_further_request(monkeypatch, upstream):
    async def wait(connections):
        [connection] = [each for idle in connections._idle.values() for each in idle]
        async with asyncio.timeout(20):
            while connection.is_open:
                await asyncio.sleep(0.02)

    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.1)
    monkeypatch.setattr(pool, "_BRIEF_IDLE_SECONDS", 0.1)
    upstream.answers(b"Hello")
    assert asyncio.run(ask_twice(upstream.url, wait)) == b"Hello"
    assert len({seen.port for seen in upstream.seen}) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a socket filter")
@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_kept_connection_that_died_in_silence_is_replaced(
    monkeypatch, certificate, secure, upstream, new_loop, scheme
):
    def answer(handler):
        accepted.append(handler.connection)
        handler.reply(b"Hello")

    async def die(connections):
        await asyncio.sleep(0.1)  # The answer is acknowledged first.
        drop_every_packet(accepted[0])

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(pool, "ACKNOWLEDGEMENT_SECONDS", 1)
    monkeypatch.setattr(request, "_STALE_SECONDS", 0)
    server, accepted = secure if scheme == "https" else upstream, []
    server.script = answer
    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert runner.run(ask_twice(server.url.replace("http", scheme), die)) == b"Hello"
    assert len({seen.port for seen in server.seen}) == len(server.seen) == 2


def test_the_rest_of_a_cut_answer_never_reaches_the_next_client(upstream, proxy):
    def too_short(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(HEL), HEL))
        if handler.connection.recv(1):  # it was used again
            handler.wfile.write(chunk(content="PRIVATE") + STOP + DONE)
        handler.close_connection = True

    upstream.in_turn(too_short, [HELLO])
    client = proxy(attempts=1)
    assert ending(client.post("/v1/responses", json=ASK).content)[0] == "response.incomplete"
    assert text_of(client.post("/v1/responses", json=ASK).content) == "Hello"


def test_the_platforms_own_trust_store_is_asked_where_openssl_has_none(
    proxy, monkeypatch, certificate, secure
):
    monkeypatch.setattr(pool, "sys", SimpleNamespace(platform="darwin"))
    url = secure.url.replace("http:", "https:")
    assert type(pool._tls_context()) is truststore.SSLContext
    assert "certificate verify failed" in proxy(upstream=url).post("/v1/responses", json=ASK).text
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert text_of(proxy(upstream=url).post("/v1/responses", json=ASK).content) == "Hello"


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_tls_that_ends_without_its_close_notice_during_a_pause_loses_nothing(
    monkeypatch, certificate, secure, new_loop
):
    def abrupt(handler):
        handler.reply(b"x" * 30_000)
        socket.socket.shutdown(handler.connection, socket.SHUT_WR)
        handler.close_connection = True

    async def read():
        collector = request._Collector(asyncio.Future())
        asked = request.Request(pool.Pool(pool.Network(), 20), url, {}, b"{}", collector)
        asked.pause()
        await asyncio.sleep(0.5)
        asked.resume()
        return await collector.response

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    secure.script, url = abrupt, secure.url.replace("http:", "https:")
    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert len(runner.run(read()).body) == 30_000


@pytest.mark.parametrize("size", [1, 7, 5000, 100_000])
def test_tls_hands_on_all_that_has_come_however_it_is_cut(certificate, size):
    async def converse():
        below, above = mock.Mock(is_closing=bool), mock.Mock()
        below.write = incoming.write
        layer = TlsLayer(below, above, ssl.create_default_context(cafile=certificate), "127.0.0.1")

        def deliver():
            data = outgoing.read()
            for start in range(0, len(data), size):
                layer.data_received(data[start : start + size])

        with pytest.raises(ssl.SSLWantReadError):
            server.do_handshake()
        deliver()
        await layer.handshake
        server.do_handshake()
        server.write(body)
        deliver()
        assert b"".join(call.args[0] for call in above.data_received.call_args_list) == body
        server.write(b"More")
        layer.data_received(outgoing.read()[:-8] + bytes(8))  # A forged record ends the connection.
        below.abort.assert_called_once()
        layer.connection_lost(None)
        assert isinstance(above.connection_lost.call_args.args[0], ssl.SSLError)

    context, body = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), bytes(range(256)) * 150
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = context.wrap_bio(incoming, outgoing, server_side=True)
    asyncio.run(converse())


def test_a_proxys_password_is_not_quoted_when_it_breaks_the_address(proxy, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", "http://me:PRIVATE/word@127.0.0.1:9")
    with pytest.raises(ValueError, match="%2F") as caught:
        proxy(upstream="https://provider.invalid/v1")
    assert "PRIVATE" not in str(caught.value)
