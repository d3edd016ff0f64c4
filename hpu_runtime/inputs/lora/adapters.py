"""Tells the wrapped layers which adapter each token has."""

import copy
from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.lora.layers import LoRAMapping
from vllm.lora.request import LoRARequest
from vllm.model_executor.models.interfaces import SupportsLoRA, supports_lora
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.inputs.lora.loading import Manager
from hpu_runtime.inputs.lora.products import UNUSABLE
from hpu_runtime.inputs.provider import Arguments, Provider
from hpu_runtime.transfer import DEVICE

logger = init_logger("vllm.hpu")


class Adapters(Provider):
    """It comes before any provider that embeds tokens."""

    def __init__(self, module: SupportsLoRA, config: VllmConfig) -> None:
        if not supports_lora(module):
            raise ValueError(f"vLLM does not support LoRA for {type(module).__name__}.")
        if config.model_config.runner_type == "pooling" and any(
            "classify" in task for task in module.pooler.get_supported_tasks()
        ):
            raise ValueError("hpu-patches does not support: LoRA on a classifier.")
        self.manager = Manager(config, DEVICE, module.embedding_modules)
        self.manager.create_lora_manager(module, config)
        self._wanted: dict[str, LoRARequest] = {}
        self._ids: dict[str, int] = {}  # Of the step's requests that have an adapter.
        self._by_row: dict[int, str] = {}
        self._step: dict[str, LoRARequest] = {}

    def add(self, adapter: LoRARequest) -> str | None:
        """Load it into a slot. Returns why that failed, if it did."""
        try:
            self.manager.add_adapter(adapter)
        except Exception as error:  # Its files may hold anything.
            return str(error) or repr(error)
        return None

    def admit(self, request: Request, data: NewRequestData) -> None:
        if data.lora_request is not None and request.id not in self._wanted:
            # The front end has had it loaded anew, if that was asked for.
            self._wanted[request.id] = copy.copy(data.lora_request)
            self._wanted[request.id].load_inplace = False

    def release(self, request_id: str) -> None:
        self._wanted.pop(request_id, None)

    def begin(self, step: SchedulerOutput) -> None:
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
            if fault := self.add(adapter):
                logger.error("Requests for the adapter %r fail: %s", adapter.lora_name, fault)
            usable[number] = UNUSABLE if fault else number
        self._ids = {id_: usable[adapter.lora_int_id] for id_, adapter in self._step.items()}

    def prepare(self, batch: Pass, arguments: Arguments) -> None:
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

    def rehearsals(self, largest_only: bool) -> list[Callable[[], object]]:
        return [self._fill_a_slot]

    def _fill_a_slot(self) -> None:
        made_up = LoRARequest("warm-up", 1, "warm-up")
        self.manager.add_dummy_lora(made_up, self.manager.lora_config.max_lora_rank)
        self.manager.add_adapter(made_up)
        self.manager.remove_all_adapters()
