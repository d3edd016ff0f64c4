import pytest
import torch

pytestmark = pytest.mark.engine


def check(layer, offset, hpu):
    weight, x, residual = torch.randn(48), torch.randn(5, 48), torch.randn(5, 48)
    layer.to(hpu).weight.data.copy_(weight)

    def formula(x):
        return x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() * (weight + offset)

    assert type(layer).__module__ == "hpu_runtime.ops.norm"
    with torch.no_grad():
        torch.testing.assert_close(layer(x.to(hpu)).cpu(), formula(x))
        normalized, total = layer(x.to(hpu), residual.to(hpu))
    torch.testing.assert_close(total.cpu(), x + residual)
    torch.testing.assert_close(normalized.cpu(), formula(x + residual))


def test_rms_norm(vllm_config, hpu):
    from vllm.model_executor.layers.layernorm import RMSNorm

    check(RMSNorm(48, eps=1e-5), 0, hpu)


def test_gemma_rms_norm(vllm_config, hpu):
    from vllm.model_executor.layers.layernorm import GemmaRMSNorm

    check(GemmaRMSNorm(48, eps=1e-5), 1, hpu)
