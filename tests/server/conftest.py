from contextlib import ExitStack

import httpx
import pytest

from streamfsm.server import Settings, create_app
from tests.server.rig import Upstream, running


@pytest.fixture
def upstream():
    with Upstream().running() as server:
        yield server


@pytest.fixture
def proxy(upstream):
    """Start a proxy with these settings, and give a client of it."""
    with ExitStack() as stack:

        def start(**settings):
            url = stack.enter_context(running(create_app(Settings(**{"upstream": upstream.url} | settings))))
            return stack.enter_context(httpx.Client(base_url=url, timeout=20, trust_env=False, verify=False))

        yield start
