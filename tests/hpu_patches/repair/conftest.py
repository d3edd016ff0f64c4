import pytest

from tests.support.entries import Project
from tests.support.verifying import Source


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path)
