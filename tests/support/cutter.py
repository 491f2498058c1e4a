"""A fault between a proxy and its upstream: a loopback relay that cuts chosen answers short."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        with closing(HTTPConnection(self.server.upstream.netloc, timeout=300)) as connection:
            connection.request("POST", self.path, body, dict(self.headers))
            answer = connection.getresponse()
            data = answer.read()
        self.server.bodies.append(json.loads(body))
        size, drop = self.server.cut(len(self.server.bodies), data) or (len(data), False)
        self.send_response(answer.status)
        self.send_header("content-type", answer.headers["content-type"])
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.close_connection = drop
        with suppress(ConnectionError):  # the proxy may leave once it has read the last event
            self.wfile.write(b"%x\r\n%s\r\n" % (size, data[:size]) if size else b"")
            self.wfile.write(b"" if drop else b"0\r\n\r\n")

    def log_message(self, *args):
        pass


@contextmanager
def cutting(url, cut):
    """`cut(number, answer)` gives None, or how many bytes pass and whether the connection then drops."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server:
        server.upstream, server.cut, server.bodies = urlsplit(url), cut, []
        server.url = f"http://127.0.0.1:{server.server_port}{server.upstream.path}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
