import logging

import pytest

from tests.support.toys import toys_in


@pytest.fixture
def toys(tmp_path):
    with toys_in(tmp_path) as toys:
        yield toys


@pytest.fixture
def log():
    """The loader's messages. vLLM's logger does not propagate, so caplog would miss them."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(f"{record.levelname} {record.getMessage()}")
    logger = logging.getLogger("vllm.hpu_patches")
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield messages
    logger.removeHandler(handler)
    logger.setLevel(level)
