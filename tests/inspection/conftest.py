from functools import cache

import pytest

import pulse_interop as pi


@pytest.fixture(scope="session")
def inspected(demo):
    return cache(lambda source: pi.inspect(demo(source), tasks="mortality_hospital"))
