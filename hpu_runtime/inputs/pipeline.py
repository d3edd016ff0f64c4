"""What the stage before this one computed, under pipeline parallelism."""

from vllm.distributed import get_pp_group
from vllm.sequence import IntermediateTensors

from hpu_runtime.batch.passes import Pass
from hpu_runtime.inputs.provider import Arguments, Provider


class EarlierStage(Provider):
    def __init__(self) -> None:
        self._pipeline = get_pp_group()

    def prepare(self, batch: Pass, arguments: Arguments) -> None:
        arguments["intermediate_tensors"] = None
        if not self._pipeline.is_first_rank:
            received = self._pipeline.recv_tensor_dict()
            arguments["intermediate_tensors"] = IntermediateTensors(received)
