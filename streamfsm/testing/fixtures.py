"""The pytest plugin. Installing streamfsm registers it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from streamfsm.testing.provider import FakeProvider


@pytest.fixture
def fake_provider() -> Iterator["FakeProvider"]:
    """A running streamfsm.testing.FakeProvider on a free loopback port. Script it with `answer_with`."""
    from streamfsm.testing.provider import FakeProvider  # every pytest run loads this module

    with FakeProvider() as provider:
        yield provider
