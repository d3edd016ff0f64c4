"""Ordinary Gaudi code, which knows nothing of hpu-patches. Run it under `hpu-sim`."""

import torch
from habana_frameworks.torch.hpex.kernels import FusedSDPA


@torch.compile(backend="hpu_backend")
def attend(q, k, v):
    return FusedSDPA.apply(q, k, v, None, 0.0, True)


q, k, v = torch.randn(3, 1, 4, 16, 32)
expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

result = attend(q.to("hpu"), k.to("hpu"), v.to("hpu")).to("cpu", non_blocking=True)
torch.hpu.synchronize()

agrees = torch.allclose(result, expected, atol=1e-4)
print(torch.hpu.get_device_name(), "agrees" if agrees else "disagrees", "with the CPU")
