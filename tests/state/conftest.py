import httpx2
import openai
import pytest

from streamfsm.adapters.httpx import TranslatingTransport
from streamfsm.store.httpx import StoringTransport
from tests.state.model import FakeModel
from tests.state.proxy import served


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
