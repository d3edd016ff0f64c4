"""Tells the wrapped layers which adapter each token has."""

from vllm.config import ModelConfig, VllmConfig
from vllm.logger import init_logger
from vllm.lora.layers import LoRAMapping
from vllm.lora.request import LoRARequest
from vllm.model_executor.models.interfaces import SupportsLoRA, supports_lora
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import multimodal
from hpu_runtime.inputs.lora.layers import offer_layers
from hpu_runtime.inputs.lora.library import Library
from hpu_runtime.inputs.lora.loading import Manager
from hpu_runtime.inputs.lora.products import UNUSABLE
from hpu_runtime.transfer import DEVICE

logger = init_logger("vllm.hpu")


class Adapters(RequestKeeper):
    def __init__(self, module: SupportsLoRA, config: VllmConfig) -> None:
        _require_support(module, config.model_config)
        offer_layers(module, config.lora_config)
        self.manager = Manager(config, DEVICE, module.embedding_modules)
        self.manager.create_lora_manager(module, config)
        self.library = Library(self.manager)
        self._wanted: dict[str, LoRARequest] = {}
        self._ids: dict[str, int] = {}  # Of the step's requests that have an adapter.
        self._by_row: dict[int, str] = {}
        self._step: dict[str, LoRARequest] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        if data.lora_request is not None:
            self._wanted[request.id] = data.lora_request

    def release(self, request_id: str) -> None:
        for by_request in (self._wanted, self._step, self._ids):
            by_request.pop(request_id, None)
        self._by_row = {row: id_ for row, id_ in self._by_row.items() if id_ != request_id}

    def activate(self, step: SchedulerOutput) -> None:
        self._step = {
            id_: self._wanted[id_] for id_ in step.num_scheduled_tokens if id_ in self._wanted
        }
        self._by_row.clear()
        self._activate()

    def _activate(self) -> None:
        usable = {}
        for number, adapter in sorted(
            {each.lora_int_id: each for each in self._step.values()}.items()
        ):
            if fault := self.library.activate(adapter):
                logger.error("Requests for the adapter %r fail: %s", adapter.lora_name, fault)
            usable[number] = UNUSABLE if fault else number
        self._ids = {id_: usable[adapter.lora_int_id] for id_, adapter in self._step.items()}

    def select(self, batch: Pass) -> None:
        ids = [[self._ids.get(chunk.request.id, 0)] * len(chunk.tokens) for chunk in batch.chunks]
        for chunk in batch.chunks:
            if chunk.request.id in self._ids:
                self._by_row |= dict.fromkeys(chunk.rows, chunk.request.id)
        self._select(batch.spread(ids, 0).tolist())

    def select_rows(self, first: int, count: int) -> None:
        """The logits of these rows come next. An adapter may have been loaded since their pass."""
        self._activate()
        self._select(
            [self._ids.get(self._by_row.get(row, ""), 0) for row in range(first, first + count)]
        )

    def _select(self, ids: list[int]) -> None:
        self.manager.set_active_adapters(set(), LoRAMapping(ids, (), is_prefill=True))

    def rehearse(self) -> None:
        made_up = LoRARequest("warm-up", 1, "warm-up")
        self.manager.add_dummy_lora(made_up, self.manager.lora_config.max_lora_rank)
        self.manager.add_adapter(made_up)
        self.manager.remove_all_adapters()


def _require_support(module: SupportsLoRA, model: ModelConfig) -> None:
    name = type(module).__name__
    if not supports_lora(module):
        raise ValueError(f"vLLM does not support LoRA for {name}.")
    if model.runner_type == "pooling" and any(
        "classify" in task for task in module.pooler.get_supported_tasks()
    ):
        raise ValueError("hpu-patches does not support: LoRA on a classifier.")
    # Without that method, vLLM would wrap the encoder's layers as if they saw the prompt's tokens.
    if multimodal.takes_media(model) and not hasattr(module, "get_mm_mapping"):
        raise ValueError(
            f"hpu-patches does not support: LoRA on {name} (--language-model-only serves its text)."
        )
