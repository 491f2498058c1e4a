"""The fuzz targets hold for their starting inputs, with no fuzzer installed."""

import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_for_its_seeds(name):
    inputs = TARGETS[name].inputs()
    assert inputs
    for data in inputs:
        TARGETS[name].check(data)
