"""An agent's turns through `streamfsm serve`, beside Switchyard: python -m benchmarks.sessions.

Each reaches a scripted Chat provider over TLS. See docs/benchmarks.md.
"""

import argparse
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from operator import methodcaller
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks import agents, report
from benchmarks.answers import read_answer
from benchmarks.entrants import switchyard_command
from benchmarks.inputs import compact
from benchmarks.proxy_upstream import HEAD
from streamfsm.testing.timing import usual_ratio
from tests.support import processes

PATHS = {"codex": "/v1/responses", "claude": "/v1/messages"}
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
TURNS = 80
#: Each kind of answer: the seconds between its chunks, and two multiples of Switchyard's CPU. The first is
#: our target. --quick fails past the second, which leaves room for noise above today's figures.
ANSWERS = {"live": (0.004, 0.9, 1.02), "in one write": (0, 0.5, 0.6)}
QUICK_TRIES = 3


class Provider(ThreadingHTTPServer):
    """A Chat provider that gives the answer it was last told to, and keeps the last request."""

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/v1"
        self.writes, self.pace, self.request = [], 0, b""

    def will_answer(self, step, pace):
        chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in step.events()]
        writes = [HEAD + chunks[0], *chunks[1:-1], chunks[-1] + b"0\r\n\r\n"]
        self.writes, self.pace = writes if pace else [b"".join(writes)], pace

    def handle_error(self, request, client_address):
        """A proxy that is ended resets its connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.request = self.rfile.read(int(self.headers["content-length"]))
        for data in self.server.writes:
            self.wfile.write(data)
            time.sleep(self.server.pace)

    def log_message(self, *arguments):
        """A proxy may ask for the list of models, and is refused."""


class Client:
    """An agent's connection to one proxy."""

    def __init__(self, proxy, provider, name):
        self._proxy, self._provider, self._name = proxy, provider, name
        self._connection = HTTPConnection("127.0.0.1", proxy.port, timeout=30)
        self.close = self._connection.close

    def cost(self, path, body, steps, pace):
        """The proxy's CPU seconds for the last of these steps. Its request and its answer are checked."""
        self._provider.will_answer(steps[-1], pace)
        before = self._proxy.cpu_seconds()
        self._connection.request("POST", path, body, HEADERS)
        # Otherwise a proxy with Nagle's algorithm would wait for acknowledgements, and join its chunks.
        self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        stream = self._connection.getresponse().read()
        if read_answer(stream) != steps[-1].answer or not agents.carries(self._provider.request, steps[:-1]):
            raise SystemExit(f"{self._name} is wrong in turn {len(steps)}, which ends in {stream[-300:]!r}")
        time.sleep(0.002)  # What it does after the last byte counts too.
        return self._proxy.cpu_seconds() - before


@contextmanager
def both_proxies(*options):
    """A client of ours, which has these options, and one of Switchyard."""

    def ours(url, model, folder):
        serve = sys.executable, "-m", "streamfsm", "serve", "--key-env", "UPSTREAM_KEY"
        return *serve, "--upstream", url, *options

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        certificate, log = processes.make_certificate(folder), stack.enter_context(TemporaryFile())
        variables = {"SSL_CERT_FILE": str(certificate), "UPSTREAM_KEY": "dummy", "OTEL_SDK_DISABLED": "true"}
        clients = []
        for name, command_for in {"streamfsm": ours, "Switchyard": switchyard_command}.items():
            provider = stack.enter_context(Provider(certificate))
            threading.Thread(target=provider.serve_forever, daemon=True).start()
            stack.callback(provider.shutdown)
            command = command_for(provider.url, agents.MODEL, folder)
            proxy = stack.enter_context(processes.started(*command, log=log, **variables))
            clients.append(stack.enter_context(closing(Client(proxy, provider, name))))
        yield clients


def play(clients, agent, steps, turns, pace):
    """For each of these turns, our CPU seconds and the peer's. They take turns at going first.

    Live turns run side by side, since the machine's speed changes within one of them.
    """
    pairs = []
    with ThreadPoolExecutor(len(clients) if pace else 1) as threads:
        for number, turn in enumerate(turns):
            body, order = compact(agents.AGENTS[agent][2](steps[:turn])).encode(), (-1) ** number
            cost = methodcaller("cost", PATHS[agent], body, steps[: turn + 1], pace)
            pairs.append(list(threads.map(cost, clients[::order]))[::order])
    return pairs


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sessions", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer turns, with room for noise")
    parser.add_argument("--seed", type=int, default=0, help="for another session")
    parser.add_argument("--turns", type=int, default=TURNS, help="for a shorter or a longer one")
    parser.add_argument("--save", action="store_true", help="rewrite the table in the manual")
    parser.add_argument("serve", nargs="*", metavar="-- OPTION", help="for `streamfsm serve`")
    options = parser.parse_args()
    steps, rows, verdicts = agents.session(options.turns, options.seed), [], []
    with both_proxies(*options.serve) as clients:
        for agent, (kind, (pace, target, ceiling)) in product(PATHS, ANSWERS.items()):
            play(clients, agent, steps, (0, 1, len(steps) - 1), 0)  # This loads what first use loads.
            every, most = (9 if pace else 1, ceiling) if options.quick else (1, target)
            for _ in range(QUICK_TRIES if options.quick else 1):
                pairs = play(clients, agent, steps, range(every // 2, len(steps), every), pace)
                if (ratio := usual_ratio(pairs)) <= most:
                    break
            title, theirs = f"{agents.AGENTS[agent][0]}, {kind}", median(peer for _, peer in pairs) * 1000
            rows.append([title, report.figure(theirs * ratio), report.figure(theirs), f"**{ratio:.2f}**"])
            line = f"{title}: {ratio:.2f} of Switchyard's {theirs:.1f} ms, at most {most}"
            verdicts.append(processes.report(line, ratio <= most))
    if options.save:
        peer = f"Switchyard {report.version('nemo-switchyard')}, ms"
        report.publish("sessions", report.table(["CPU for a turn of", "streamfsm, ms", peer, "Ratio"], rows))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
