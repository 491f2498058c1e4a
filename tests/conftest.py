import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import CORPUS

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
