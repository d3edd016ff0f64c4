"""Encodes the items that the scheduler names for a step."""

from abc import ABC
from collections.abc import Callable, Iterator
from functools import partial

from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.encoder_budget import MultiModalBudget
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

from hpu_runtime.batch.keepers import Keeper
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import media
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media.choice import encoder_for
from hpu_runtime.inputs.media.encoder import Rehearsal
from hpu_runtime.inputs.media.store import Encoded


class Items(Keeper, ABC):
    """A subclass brings the outputs to the passes."""

    def __init__(
        self,
        module: SupportsMultiModal,
        config: VllmConfig,
        compiler: Compiler,
        modalities: tuple[str, ...],
    ) -> None:
        budget = MultiModalBudget(config, MULTIMODAL_REGISTRY)
        self.module = module
        self.capacity: int = budget.encoder_cache_size
        self.encoder = encoder_for(
            module, self.capacity, config.model_config.max_model_len, compiler
        )
        self.features: dict[str, list[MultiModalFeatureSpec]] = {}
        self._largest: dict[str, MultiModalKwargsItem] = {
            modality: media.largest_item(config, budget, modality)
            for modality in modalities
            if modality in budget.mm_max_toks_per_item
        }

    def admit(self, request: Request, data: NewRequestData) -> None:
        self.features[request.id] = request.media

    def release(self, request_id: str) -> None:
        del self.features[request_id]

    def rewind(self, request: Request) -> None:
        """An item's output does not depend on the tokens around it."""

    def adapter_replaced(self, adapter_id: int) -> None:
        """No adapter reaches an encoder."""

    def scheduled(self, step: SchedulerOutput) -> Iterator[tuple[str, MultiModalFeatureSpec]]:
        """Each item to encode, with its request's id."""
        for id_, numbers in step.scheduled_encoder_inputs.items():
            features = [self.features[id_][number] for number in numbers]
            yield from ((id_, each) for each in features if each.modality in self._largest)

    def rehearsals(self, largest_only: bool) -> list[Callable[[], object]]:
        jobs = []
        for modality, item in self._largest.items():
            jobs += self.encoder.rehearsals(modality, item)[-1 if largest_only else 0 :]
        return [partial(self._run, job) for job in jobs]

    def _run(self, job: Rehearsal) -> None:
        for output in job():
            self.rehearse(output)

    def rehearse(self, output: Encoded) -> None:
        """Do with a made-up output whatever is done with a real one."""
