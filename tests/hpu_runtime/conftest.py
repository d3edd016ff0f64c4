from typing import NamedTuple

import pytest


class Checkpoint(NamedTuple):
    path: str
    reference: object


@pytest.fixture(scope="session")
def checkpoint(plugin, tmp_path_factory):
    """Builds a tiny random-weight model of a transformers model type."""
    from tests.support.models import random_model, save_model

    def build(model_type, **config):
        model = random_model(model_type, **config)
        return Checkpoint(save_model(model, tmp_path_factory.mktemp(model_type)), model)

    return build


@pytest.fixture(scope="session")
def llama(checkpoint):
    return checkpoint("llama", num_hidden_layers=3)


@pytest.fixture
def vllm_config(plugin, llama):
    """A real VllmConfig, current as it is while vLLM builds a model's layers."""
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs

    from tests.support.engines import import_architecture

    import_architecture(llama.path)
    config = EngineArgs(llama.path, dtype="float32", max_model_len=256).create_engine_config()
    with set_current_vllm_config(config):
        yield config
