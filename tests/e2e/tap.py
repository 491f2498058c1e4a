"""A relay between a client and the proxy, which keeps what the proxy sent."""

import selectors
import socket
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Tap(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = "127.0.0.1", urlsplit(url).port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.heard = bytearray()


class _Relay(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as proxy, selectors.DefaultSelector() as selector:
            selector.register(self.request, selectors.EVENT_READ, proxy)
            selector.register(proxy, selectors.EVENT_READ, self.request)
            with suppress(ConnectionError):
                while data := (ready := selector.select()[0][0]).fileobj.recv(65536):
                    if ready.fileobj is proxy:
                        self.server.heard += data
                    ready.data.sendall(data)
