"""Pools each prompt's hidden states as its passes come."""

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers.pooler.abstract import Pooler
from vllm.pooling_params import PoolingParams
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Plan
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import outputs
from hpu_runtime.heads.head import Head, Pending
from hpu_runtime.heads.pooling.methods import Job, method_for


class Pooling(Head):
    samples = False

    def __init__(self, pooler: Pooler, config: VllmConfig) -> None:
        self._pooler = pooler
        self._model_config = config.model_config
        self.tasks = tuple(sorted(pooler.get_supported_tasks()))
        self._methods = {task: method_for(self._pooler, task) for task in self.tasks}
        self._jobs: dict[str, Job] = {}
        self._results: dict[str, torch.Tensor] = {}
        self._rehearsed = self._methods.keys() & {config.model_config.get_pooling_task(self.tasks)}

    def admit(self, request: Request, data: NewRequestData) -> None:
        params = data.pooling_params
        self._pooler.get_pooling_updates(params.task).apply(params)
        self._jobs[request.id] = Job(request, params)

    def release(self, request_id: str) -> None:
        del self._jobs[request_id]

    def collect(self, batch: Pass, hidden: torch.Tensor) -> None:
        jobs = [self._jobs[chunk.request.id] for chunk in batch.chunks]
        for task in dict.fromkeys(job.params.task for job in jobs):
            own = {row: job for row, job in enumerate(jobs) if job.params.task == task}
            self._results |= self._methods[task].pool(batch, hidden, own)
        if not jobs:
            for task in self._rehearsed:
                params = PoolingParams(task=task)
                params.verify(self._model_config)
                self._methods[task].rehearse(batch, hidden, params)

    def start(self, plan: Plan, grammars: dict[str, np.ndarray]) -> Pending:
        results, self._results = self._results, {}
        output = outputs.new_output(plan.ids)
        output.pooler_output = [results.get(id_) for id_ in plan.ids]
        return Pending(output)

    def warm_up(self, count: int) -> None:
        """All of its shapes follow from the passes'."""
