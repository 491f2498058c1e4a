from contextlib import ExitStack

import httpx
import pytest

from streamfsm.server import Settings, create_app
from streamfsm.server.proxy import Proxy
from streamfsm.server.run.server import ProxyServer
from tests.support.rig import Upstream, running


@pytest.fixture
def upstream():
    with Upstream().running() as server:
        yield server


@pytest.fixture
def host():
    return "serve"


@pytest.fixture
def receipts():
    """Of the requests that have ended."""
    return []


@pytest.fixture
def proxy(upstream, host, receipts):
    """Start a proxy with these settings, and give a client of it."""
    with ExitStack() as stack:

        def start(authorize=None, on_end=receipts.append, **given):
            settings = Settings(**({} if "config" in given else {"upstream": upstream.url}) | given)
            if host == "serve" and authorize is None:
                server = ProxyServer(Proxy(settings, on_end=on_end))
            else:
                server = create_app(settings, authorize=authorize, on_end=on_end)
            url = stack.enter_context(running(server, ws="websockets-sansio"))
            return stack.enter_context(httpx.Client(base_url=url, timeout=20, trust_env=False, verify=False))

        yield start
