"""The fuzz targets hold for their starting inputs, with no fuzzer installed."""

import pytest

from fuzz import seeds
from fuzz.targets import OPTION_BYTES, TARGETS
from streamfsm.dialects import DIALECTS


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_targets_hold_for_their_seeds(dialect):
    for side, inputs in (("stream", seeds.streams(dialect)), ("request", seeds.requests(dialect))):
        for number, seed in enumerate(inputs):
            TARGETS[f"{dialect}-{side}"](number.to_bytes(OPTION_BYTES, "little") + seed)
