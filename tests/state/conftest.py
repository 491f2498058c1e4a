import os

import httpx2
import openai
import pytest
import valkey

from benchmarks.valkey_process import ABSENT, PROGRAM, ValkeyProcess
from streamfsm.adapters.httpx import TranslatingTransport
from streamfsm.store import open_store
from streamfsm.store.httpx import StoringTransport
from tests.state.model import FakeModel
from tests.state.proxy import served


@pytest.fixture(scope="session")
def needs_valkey():
    if PROGRAM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(ABSENT)


@pytest.fixture(scope="session")
def valkey_server(needs_valkey):
    with ValkeyProcess() as server:
        yield server


@pytest.fixture
def valkey_url(valkey_server):
    with valkey.from_url(valkey_server.url) as client:
        client.flushall()
    return valkey_server.url


@pytest.fixture(params=["memory", "sqlite", "valkey"])
def place(request, tmp_path):
    if request.param == "valkey":
        return request.getfixturevalue("valkey_url")
    return "memory" if request.param == "memory" else str(tmp_path / "responses.db")


@pytest.fixture
def each_store(place):
    with open_store(place) as store:
        yield store


@pytest.fixture
def store():
    return open_store("memory")


@pytest.fixture
def model():
    return FakeModel()


@pytest.fixture
def connect(model):
    """The openai SDK, with a store and the model in this process."""

    def connect(store, key="key-one", profile="default"):
        transport = StoringTransport(
            TranslatingTransport(profile=profile, transport=model.transport()), store
        )
        http = httpx2.Client(transport=transport)
        return openai.OpenAI(base_url="http://model.test/v1", api_key=key, max_retries=0, http_client=http)

    return connect


@pytest.fixture
def sdk(connect, store):
    return connect(store)


@pytest.fixture(scope="module")
def module_proxy(tmp_path_factory):
    with served(store=str(tmp_path_factory.mktemp("proxy") / "responses.db")) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def no_defect_is_logged(caplog):
    yield
    assert [record.exc_text for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def proxy(module_proxy):
    """The proxy with its defaults and SQLite."""
    module_proxy.model.__init__()
    return module_proxy
