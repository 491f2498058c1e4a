import os
from unittest import mock

import pytest
import valkey
from hypothesis import HealthCheck, Phase, settings

from streamfsm.dialects import DIALECTS
from streamfsm.store import open_store
from tests.support import fifth
from tests.support.streams import CORPUS
from tests.support.valkey_process import ABSENT, PROGRAM, ValkeyProcess

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])
settings.load_profile("seeded")

HAS_CORPUS = (CORPUS / "recordings").is_dir()


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """`serve` keeps its store in the user's state folder, which no test may touch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="module")
def fifth_dialect():
    with mock.patch.dict(DIALECTS, fifth=fifth.DIALECT):
        yield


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


def pytest_configure(config):
    config.addinivalue_line("markers", "corpus: reads other people's recordings, from STREAMFSM_CORPUS")
    if os.environ.get("STREAMFSM_CORPUS") and not HAS_CORPUS:
        raise pytest.UsageError(f"STREAMFSM_CORPUS is {CORPUS}, which has no folder named recordings")


def pytest_collection_modifyitems(items):
    if not HAS_CORPUS:
        items[:] = [item for item in items if not item.get_closest_marker("corpus")]


def pytest_terminal_summary(terminalreporter):
    if not HAS_CORPUS:
        terminalreporter.line(
            "Other people's recordings were not tried: STREAMFSM_CORPUS names their folder."
        )
