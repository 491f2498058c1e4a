from contextlib import ExitStack

import pytest

from tests.e2e.clients import Clients
from tests.e2e.providers import Chat
from tests.e2e.upstream import Answering, running, scripted
from tests.support.processes import serve


@pytest.fixture
def clients(tmp_path):
    clients = Clients(tmp_path)
    (clients.project / "notes.txt").write_text("old\n")
    return clients


@pytest.fixture
def proxy():
    """Start a scripted upstream with `streamfsm serve` before it; give the upstream and the proxy's URL."""
    with ExitStack() as stack:

        def start(provider, script, faults=()):
            upstream = stack.enter_context(scripted(provider, script, faults))
            server = stack.enter_context(serve(upstream.url, "--upstream-dialect", provider.name))
            return upstream, server.url

        yield start


@pytest.fixture(scope="module")
def chat_proxy():
    """As `proxy`, for a whole module: `reply` answers for a Chat provider, and `options` go to `serve`."""
    with ExitStack() as stack:

        def start(reply, *options):
            upstream = stack.enter_context(running(Answering(Chat(), reply)))
            return upstream, stack.enter_context(serve(upstream.url, *options)).url

        yield start
