"""Tiny models with experts or latent attention, and what vLLM needs to build such layers alone."""

from contextlib import contextmanager

import pytest
import torch

from hpu_selftest.models.families import DEEPSEEK, YARN
from tests.support.engines import WARM, engine, generate, no_new_shapes, worker_of
from tests.support.models import random_model, random_prompts

MARKS = [pytest.mark.engine, pytest.mark.release(">=0.20")]


def random_mixtral():
    return random_model("mixtral", num_hidden_layers=3, num_local_experts=4, intermediate_size=48)


def random_deepseek(**config):
    model = random_model("deepseek_v3", **{**DEEPSEEK, "rope_scaling": dict(YARN), **config})
    for name, bias in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            bias.uniform_(0, 0.3)
    return model


@contextmanager
def one_rank(folder):
    """The process groups of a single card. Needs the `vllm_config` fixture."""
    from vllm import distributed

    distributed.init_distributed_environment(1, 0, f"file://{folder}/rendezvous", 0, "hccl")
    distributed.ensure_model_parallel_initialized(1, 1)
    try:
        with torch.no_grad():
            yield
    finally:
        distributed.destroy_model_parallel()
        distributed.destroy_distributed_environment()
        torch._dynamo.reset()


def in_a_pass(config, metadata=None):
    from vllm.forward_context import set_forward_context

    return set_forward_context(metadata, config)


def finish_loading(module, config):
    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    # Some releases would take a bare layer for a model, and call its hook without arguments.
    process_weights_after_loading(
        torch.nn.ModuleList([module]), config.model_config, torch.device("hpu")
    )


def moe_layer(prefix="layers.0.experts", **options):
    """vLLM's layer, and the module in it that has the routed experts' weights."""
    from vllm.model_executor.layers import fused_moe

    build = getattr(fused_moe, "FusedMoEFactory", None) or fused_moe.FusedMoE
    sizes = {"num_experts": 8, "top_k": 3, "hidden_size": 32, "intermediate_size": 16}
    with torch.device("hpu"):
        layer = build(prefix=prefix, **{**sizes, **options})
    return layer, next(module for module in layer.modules() if hasattr(module, "w13_weight"))


def mix(x, w13, w2, choices, activation=torch.nn.functional.silu):
    """The reference, token by token. `choices` has a dict of weights by expert for each."""
    result = torch.zeros_like(x)
    for token, chosen in enumerate(choices):
        for expert, weight in chosen.items():
            gate, up = (w13[expert] @ x[token]).chunk(2)
            result[token] += weight * (w2[expert] @ (activation(gate) * up))
    return result


def graphs_of(calls):
    """The graphs that Dynamo makes for some calls, each a module and its arguments."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("hpu_backend")(graph, inputs)

    def call(module, *arguments):
        return module(*arguments)

    compiled = torch.compile(call, backend=backend, dynamic=False, fullgraph=True)
    return graphs, [compiled(*arguments) for arguments in calls]


def assert_stays_warm(path, simulator, kinds=(1, 2), **options):
    """A model with that many `kinds` of layer serves mixed requests on no new shape. Gives them."""
    with engine(path, **{**options, **WARM}) as llm, no_new_shapes(simulator):
        # In vLLM's own models the first layer has no residual. All others share their graphs.
        assert kinds is None or len(worker_of(llm).runner.model.layers._distinct) in kinds
        return generate(llm, random_prompts([1, 31, 32, 33, 50]), max_tokens=6)
