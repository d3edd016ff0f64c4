"""Fails a request whose logits are NaN, where vLLM would go on and return noise as its answer."""

from collections.abc import Callable

from vllm.logger import init_logger
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.engine.failures import fail_request

logger = init_logger("vllm.hpu")


def update_from_output(
    original: Callable[..., dict[int, EngineCoreOutputs]],
    self: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> dict[int, EngineCoreOutputs]:
    """Wraps the scheduler's method."""
    by_client = original(self, scheduler_output, model_runner_output)
    corrupted = model_runner_output.num_nans_in_logits
    if not corrupted:
        return by_client
    for outputs in by_client.values():
        for output in outputs.outputs:
            if not corrupted.get(output.request_id):
                continue
            logger.error(
                "Request %s has failed: the model overflowed on it, its options leave no token to "
                "sample, or the weights were not reloaded after sleep(2). If the model's dtype is "
                "float16, try bfloat16.",
                output.request_id,
            )
            fail_request(self, output)
    return by_client
