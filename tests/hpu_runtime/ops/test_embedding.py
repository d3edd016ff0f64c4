import pytest
import torch

pytestmark = pytest.mark.engine


def test_mask_of_a_shard(plugin, hpu):
    from vllm.model_executor.layers.vocab_parallel_embedding import get_masked_input_and_mask

    tokens = torch.tensor([3, 100, 150, 250], device=hpu)
    local, elsewhere = get_masked_input_and_mask(tokens, 100, 200, 0, 300, 300)
    assert local.tolist() == [0, 0, 50, 0]
    assert elsewhere.tolist() == [True, False, False, True]
