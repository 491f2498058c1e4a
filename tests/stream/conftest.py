from unittest import mock

import pytest

from streamfsm.dialects import DIALECTS
from tests import fifth


@pytest.fixture(scope="module")
def fifth_dialect():
    with mock.patch.dict(DIALECTS, fifth=fifth.DIALECT):
        yield
