"""An engine on which jobs are played step by step, while its state is pulled from under them."""

import copy
import random
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest import mock

import pytest

from tests.support import nixl
from tests.support.combinations.jobs import Job, Turn, check
from tests.support.combinations.setups import ROLES, options_of
from tests.support.combinations.world import ADAPTERS, World
from tests.support.engines import engine

_MOST_STEPS = 3000


@contextmanager
def staged(setup, folder, **changes):
    world = World(setup, folder)
    options = {**options_of(setup, world.drafter), **changes}
    with ExitStack() as stack:
        peer = None
        if world.tower is not None:
            stack.enter_context(world.tower.sizes())
            options |= world.tower.options
        if setup.connector in ROLES:
            roles = ["kv_producer", "kv_consumer"][:: 1 if setup.connector == "prefiller" else -1]
            roomy = {**options, "num_gpu_blocks_override": 400, **nixl.options(roles[1])}
            roomy |= {"tensor_parallel_size": 1, "pipeline_parallel_size": 1}
            peer = stack.enter_context(engine(world.paths[0], spawn=True, **roomy))
            options |= nixl.options(roles[0])
        yield Stage(setup, world, stack.enter_context(engine(world.paths[0], **options)), peer)


class Stage:
    def __init__(self, setup, world, llm, peer):
        self.setup, self.world, self.llm = setup, world, llm
        self.choose, self.tally = random.Random(0), Counter()
        self._front, self.peer = llm.llm_engine, peer
        self._engines = [llm, *filter(None, [peer])]
        self._jobs = {}

    def play(self, jobs, events=None):
        """Runs the jobs to their ends and checks them. `events` has a function for some steps."""
        events = events or {}
        self.run(jobs, events)
        for job in jobs:
            try:
                check(job, self.world)
            except AssertionError as error:
                story = [(step, events[step].__name__) for step in sorted(events)]
                error.args = (f"{error}\nin {self.setup}, with {story}:\n{job}",)
                raise
            self.tally.update(["requests", *(turn.ending or "cancelled" for turn in job.turns)])

    def tokens_computed_for(self, jobs):
        """Plays them. vLLM's metrics of hits miss the steps without output in some releases."""
        scheduler = self._front.engine_core.engine_core.scheduler
        update = scheduler.update_from_output
        with mock.patch.object(scheduler, "update_from_output", wraps=update) as spy:
            self.play(jobs)
        return sum(call.args[0].total_num_scheduled_tokens for call in spy.call_args_list)

    def run(self, jobs, events=()):
        self._jobs = {job.name: job for job in jobs}
        last_arrival = max(job.arrives for job in jobs)
        for step in count():
            assert step < _MOST_STEPS, f"Stuck, with {self._held()}"
            for job in jobs:
                self._attend(job, step)
            if step in events:
                self.tally[events[step].__name__] += 1
                events[step]()
            if self._front.has_unfinished_requests():
                for result in self._front.step():
                    self._take(result)
            elif step >= last_arrival and not any(job.is_open for job in jobs):
                return

    def _held(self):
        """Each request that the scheduler still has, with its state and its number of blocks."""
        scheduler = self._front.engine_core.engine_core.scheduler
        blocks = scheduler.kv_cache_manager.get_block_ids
        return {
            name: (request.status.name, request.num_tokens, sum(map(len, blocks(name))))
            for name, request in scheduler.requests.items()
        }

    def _attend(self, job, step):
        if step < job.arrives or (job.cancelled is not None and step > job.cancelled):
            return
        while job.sent < len(job.turns) and not job.has_failed:
            if step < job.turns[job.sent].earliest:
                break
            answered = not job.sent or job.turns[job.sent - 1].ending
            if job.sent and not job.hasty and not (answered and self.choose.random() < 0.3):
                break
            self._send(job, job.turns[job.sent])
            job.sent += 1
        if step == job.cancelled:
            self._front.abort_request([job.name])

    def _send(self, job, turn):
        """As `AsyncLLM` does, which has no way to step."""
        front, is_session = self._front, len(job.turns) > 1
        adapter, transfer = self.world.adapter(job.adapter), None
        if self.peer and not is_session and self.setup.connector == "prefiller":
            # A decoder leaves the blocks of such a request to their lease, which takes seconds.
            turn.options.pop("prompt_logprobs", None)
            turn.options["max_tokens"], transfer = 1, {"do_remote_decode": True}
        elif self.peer and not is_session:
            transfer = nixl.prefill(self.peer, turn.prompt, lora_request=adapter)
            self.tally["tickets"] += transfer is not None
        if adapter and not job.sent:
            front.add_lora(adapter)
        request = front.input_processor.process_inputs(
            f"{job.name}-inner",
            copy.deepcopy(turn.prompt),
            self._params(turn, transfer, "DELTA"),
            supported_tasks=front.get_supported_tasks(),
            lora_request=adapter,
            priority=job.priority,
            resumable=is_session,
        )
        request.external_req_id = job.name
        turn.given = list(request.prompt_token_ids or [8] * len(request.prompt_embeds))
        front.output_processor.add_request(request, None, None, 0)
        front.engine_core.add_request(copy.deepcopy(request))

    def _params(self, turn, transfer, kind):
        from vllm import PoolingParams, SamplingParams
        from vllm.sampling_params import RequestOutputKind

        if self.setup.model == "mean":
            return PoolingParams(task="embed")
        extra = transfer and {"kv_transfer_params": transfer}
        return SamplingParams(
            **copy.deepcopy(turn.options), output_kind=RequestOutputKind[kind], extra_args=extra
        )

    def _take(self, result):
        job = self._jobs.get(result.request_id)
        if job is None or job.turn is None:
            return
        turn = job.turn
        turn.take(result, self.world.version(job.adapter))
        if len(job.turns) > 1 and (job.turn is None or turn.ending == "error"):
            self._front.abort_request([job.name])
        if getattr(result, "kv_transfer_params", None):
            self._decode_on_peer(job, turn, result.kv_transfer_params)

    def _decode_on_peer(self, job, prefilled, ticket):
        turn = Turn(prefilled.prompt, {**prefilled.options, "max_tokens": 3}, prefilled.images)
        turn.given = prefilled.given
        (result,) = self.peer.generate(
            copy.deepcopy(turn.prompt),
            self._params(turn, ticket, "FINAL_ONLY"),
            lora_request=self.world.adapter(job.adapter),
            use_tqdm=False,
        )
        turn.take(result, self.world.version(job.adapter))
        self.tally["tickets"] += 1
        check(Job(job.name, [turn], job.adapter, sent=1), self.world)

    def events(self):
        events = [self.reload, self.failed_reload, self.nap, self.deep_sleep]
        events += [self.forced_reset, self.plain_resets]
        return events + [self.replace_adapter] * (3 * self.setup.lora)

    def _drop_tickets(self):
        """A prefiller's blocks stand for the weights that it had. No engine can know of that."""
        if self.setup.connector == "decoder":
            for job in self._jobs.values():
                if job.sent and len(job.turns) == 1 and job.turn and not job.turn.tokens:
                    job.cancelled = -1
                    self._front.abort_request([job.name])

    def reload(self):
        self._drop_tickets()
        self.world.weights = 1 - self.world.weights
        for llm in self._engines:
            path = self.world.paths[self.world.weights]
            llm.collective_rpc("reload_weights", kwargs={"weights_path": path})

    def failed_reload(self):
        with pytest.raises(ValueError, match="could not reload"):
            self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": []})

    def nap(self):
        self.llm.sleep(1, mode="keep")
        self.llm.wake_up()

    def deep_sleep(self):
        self.llm.sleep(2, mode="keep")
        self.llm.wake_up(["weights"])
        self.reload()
        self.llm.wake_up(["kv_cache"])

    def forced_reset(self):
        with_connector = self.choose.random() < 0.5
        assert self.llm.reset_prefix_cache(True, with_connector)

    def plain_resets(self):
        self.llm.reset_prefix_cache()
        self._front.reset_encoder_cache()

    def replace_adapter(self):
        self._drop_tickets()
        number = self.choose.choice(ADAPTERS)
        self.world.retrain(number)
        for llm in self._engines:
            llm.llm_engine.add_lora(self.world.adapter(number, load_inplace=True))
