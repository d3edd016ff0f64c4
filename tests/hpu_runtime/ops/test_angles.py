"""transformers' rotary modules, at positions whose angles strict mode refuses on the device."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import transformers

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

LENGTH = 160_000
POSITIONS = torch.tensor([[0, 7, LENGTH - 1]])


def assert_same_tables(module, reference, positions, *layer):
    x = torch.zeros(1)
    tables = module(x.to("hpu"), positions.to("hpu"), *layer)
    assert {table.device.type for table in tables} == {"hpu"}
    torch.testing.assert_close([each.cpu() for each in tables], [*reference(x, positions, *layer)])


@pytest.mark.parametrize(
    ("family", "layers"),
    [("Llama", [()]), ("Gemma3", [("full_attention",), ("sliding_attention",)])],
)
def test_the_transformers_backend_at_distant_positions(hpu, family, layers):
    from hpu_runtime.models.transformers_backend.scaling import tabulate_angles

    name = family.lower()
    code = getattr(getattr(transformers.models, name), f"modeling_{name}")
    kind = transformers.LlamaConfig if family == "Llama" else transformers.Gemma3TextConfig
    reference = getattr(code, f"{family}RotaryEmbedding")(kind(head_dim=8))
    module = deepcopy(reference).to(hpu)
    model = SimpleNamespace(max_model_len=LENGTH, uses_mrope=False, dtype=torch.float32)
    tabulate_angles(
        lambda self, vllm_config: None,
        SimpleNamespace(model=module),
        vllm_config=SimpleNamespace(model_config=model),
    )
    for layer in layers:
        assert_same_tables(module, reference, POSITIONS, *layer)


def test_gemma4s_image_angles_come_from_the_host(hpu):
    from transformers.models.gemma4.modeling_gemma4 import Gemma4VisionRotaryEmbedding

    from hpu_runtime.ops.angles import rotate_images_on_host

    reference = Gemma4VisionRotaryEmbedding(transformers.Gemma4VisionConfig())
    module = deepcopy(reference).to(hpu)
    rotate_images_on_host(module)
    assert_same_tables(module, reference, torch.stack((POSITIONS, POSITIONS.flip(1)), dim=2))
