import pytest


@pytest.fixture
def strict(simulator):
    with simulator.simulate(strict=True):
        yield


@pytest.fixture
def lenient(simulator):
    """The default mode, which is the one that `hpu-sim` gives other projects."""
    with simulator.simulate(strict=False):
        yield
