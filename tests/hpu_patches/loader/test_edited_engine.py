"""Edits reach the scheduler and a compiled layer, in the processes that vLLM spawns."""

import pytest

from tests.support.engines import engine, generate
from tests.support.models import assert_agrees, random_model, random_prompts, save_model
from tests.support.toys import Toys, entry

pytestmark = pytest.mark.engine

SCHEDULE = "vllm.v1.core.sched.scheduler:Scheduler.schedule"
TOTAL = "total_num_scheduled_tokens = sum(num_scheduled_tokens.values())"


def edit(target, old, new):
    return entry(target, "edit", edits=[{"old": old, "new": new}])


@pytest.mark.slow
@pytest.mark.parametrize("cards", [1, 2])
def test_two_edits_of_the_scheduler_and_one_of_a_compiled_layer(plugin, tmp_path, cards):
    model, steps = random_model("qwen3", head_dim=16), tmp_path / "steps.txt"
    record = (
        f"with open({str(steps)!r}, 'a') as file:\n    print(total_num_scheduled_tokens, file=file)"
    )
    overlay = Toys(tmp_path).manifest(
        edit(SCHEDULE, "token_budget = self.max_num_scheduled_tokens", "token_budget = 8"),
        edit(SCHEDULE, TOTAL, f"{TOTAL}\n{record}"),
        # This doubles the result only in a compiled graph.
        edit(
            "vllm.model_executor.models.qwen3:Qwen3MLP.forward",
            "return x",
            "return x * (1 + torch.compiler.is_compiling())",
        ),
    )
    options = {"enforce_eager": False, "tensor_parallel_size": cards, "spawn": True}
    env = {
        "HPU_PATCHES_OVERLAY": str(overlay),
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_SKIP_WARMUP": "true",
    }
    with engine(save_model(model, tmp_path / "model"), env=env, **options) as llm:
        results = generate(llm, random_prompts([20]), max_tokens=3)

    assert [int(count) for count in steps.read_text().split() if count != "0"] == [8, 8, 4, 1, 1]
    for layer in model.model.layers:
        layer.mlp.down_proj.weight.data *= 2
    assert_agrees(model, results)
