import pytest

from tests.support.verifying import Source


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path)
