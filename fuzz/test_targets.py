"""The fuzz targets hold for their starting inputs, with no fuzzer installed."""

from pathlib import Path

import pytest

import streamfsm
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_for_its_seeds(name):
    inputs = TARGETS[name].inputs()
    assert inputs
    for data in inputs:
        TARGETS[name].check(data)


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_is_guided_by_files_that_exist(name):
    package = Path(streamfsm.__file__).parent
    assert [pattern for pattern in TARGETS[name].sources if not any(package.glob(pattern))] == []
