"""A running vLLM engine, as the checks use it."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from hpu_selftest.judging.reference import Precision
from hpu_selftest.questions import SAMPLING_RATE, Answer, Question, answers_in
from hpu_selftest.subjects import UNIT, Subject

# vLLM has no exception for what a platform does not serve, so the words must tell.
_REFUSAL = re.compile(
    r"(not|n't) (\w+ ){0,2}(support|implement)|unsupported|only supports?|needs vLLM", re.IGNORECASE
)
_BLOCKS_BEYOND_BUDGET = re.compile(r"block_size \((\d+)\) must be <= max_num_batched_tokens")


class Refused(Exception):
    """The platform has said that it does not serve something, and has come to no harm."""


class LargerBlocks(Exception):
    """The platform needs blocks of this many tokens, which is more than the subject's unit."""


@contextmanager
def refusals() -> Iterator[None]:
    """Around a start, a call or a new request. An error in a step is never a refusal."""
    try:
        yield
    except (ValueError, RuntimeError, AssertionError) as error:
        if isinstance(error, NotImplementedError) or _REFUSAL.search(str(error)):
            raise Refused(_message_of(error)) from error
        raise


def _message_of(error: Exception) -> str:
    # pydantic wraps what the platform raised in lines of its own.
    wrapped = re.search(r"Value error, (.*?) \[type=", str(error), re.DOTALL)
    return wrapped[1] if wrapped else str(error) or repr(error)


def options_for(subject: Subject, given: Mapping[str, Any]) -> dict[str, Any]:
    """Limits under which short prompts are chunked and preempted, and then the `given` options."""
    unit, block = subject.unit, given.get("block_size") or UNIT
    longest = given.get("max_model_len") or min(4 * unit, subject.longest or 4 * unit)
    # Five requests of two units fit, with vLLM's null block and one to spare.
    blocks = subject.cache_groups * -(-max(10 * unit, longest) // block) + 2
    options = {
        "dtype": "float32",
        "enforce_eager": True,
        "block_size": block,
        "max_model_len": longest,
        "max_num_seqs": 8,
        # Chunks end inside a block. Some platforms need a multiple of a recurrent scan's 16.
        "max_num_batched_tokens": unit + unit // 2 + min(16, block // 2),
        "num_gpu_blocks_override": blocks if longest > 0 else None,  # -1 lets vLLM choose.
        "enable_prefix_caching": True,
        "disable_log_stats": False,
        "generation_config": "vllm",
        "seed": 0,
        **given,
    }
    return {name: value for name, value in options.items() if value is not None}


def import_architecture(model: str | Path, prefix: str = "") -> None:
    """vLLM inspects a class that it has not imported in a new process, which takes seconds."""
    from vllm import ModelRegistry

    config = Path(model, "config.json")
    if config.exists():
        for architecture in json.loads(config.read_text()).get("architectures", ()):
            name = prefix + architecture
            if name in ModelRegistry.models:
                with suppress(Exception):  # Then the engine's start says why, in its own words.
                    ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


class Engine:
    def __init__(self, subject: Subject, llm: Any, start_seconds: float = 0.0) -> None:
        self.subject, self.llm, self.start_seconds = subject, llm, start_seconds
        self.config = llm.llm_engine.vllm_config
        self._numbers = count()

    @classmethod
    def start(cls, subject: Subject, given: Mapping[str, Any]) -> "Engine":
        from vllm import LLM, EngineArgs

        options = options_for(subject, given)
        if unknown := options.keys() - {field.name for field in fields(EngineArgs)}:
            raise Refused(f"This vLLM has no option {', '.join(sorted(unknown))}.")
        import_architecture(subject.folder)
        start = time.perf_counter()
        try:
            with refusals():
                llm = LLM(subject.folder, **options)
        except (AssertionError, ValueError) as error:
            if found := _BLOCKS_BEYOND_BUDGET.search(str(error)):
                _require_unit(subject, int(found[1]))
            raise
        _require_unit(subject, llm.llm_engine.vllm_config.cache_config.block_size)
        return cls(subject, llm, time.perf_counter() - start)

    @property
    def precision(self) -> Precision:
        """It need not be the one that was asked for."""
        model = self.config.model_config
        stored = getattr(model.hf_config, "quantization_config", None)
        on_load = model.quantization is not None and not stored
        return Precision(
            model.dtype,
            inputs=self.subject.rounds_inputs or on_load,
            weights=on_load,
            cache="8" in self.config.cache_config.cache_dtype,
        )

    def ask(
        self,
        questions: Sequence[Question],
        before_step: Callable[[int], object] = lambda step: None,
        adapter: Any = None,
    ) -> list[Answer]:
        """Runs the engine until all are answered or cancelled. The cancelled get no answer.

        `adapter` is a LoRARequest that takes the place of the questions' own.
        """
        front = self.llm.llm_engine
        named = {str(next(self._numbers)): question for question in questions}
        results: dict[str, Any] = {}
        last_arrival = max(question.arrives for question in questions)
        for step in count():
            for name, question in named.items():
                if question.arrives == step:
                    self._add(name, question, adapter)
                if question.cancelled == step:
                    front.abort_request([name])
            before_step(step)
            if front.has_unfinished_requests():
                results |= {result.request_id: result for result in front.step() if result.finished}
            elif step >= last_arrival:
                break
        return [
            answer
            for name, question in named.items()
            if question.cancelled is None
            for answer in answers_in(results[name], question)
        ]

    def ask_in_turn(self, questions: Sequence[Question]) -> list[Answer]:
        return [answer for question in questions for answer in self.ask([question])]

    def call(self, method: str, **arguments: Any) -> None:
        """Calls a method of every worker."""
        with refusals():
            try:
                self.llm.collective_rpc(method, kwargs=arguments)
            except TypeError as error:
                if f"{method}() got an unexpected keyword" not in str(error):
                    raise
                raise Refused(f"The worker's {method} takes no {', '.join(arguments)}.") from error

    def metric(self, name: str) -> float:
        return sum(each.value for each in self.llm.get_metrics() if each.name == f"vllm:{name}")

    def _add(self, name: str, question: Question, adapter: Any) -> None:
        from vllm.lora.request import LoRARequest

        if adapter is None and question.adapter is not None:
            number = 1 + self.subject.adapters.index(question.adapter)
            adapter = LoRARequest(f"adapter-{number}", number, question.adapter)
        with refusals():
            self.llm.llm_engine.add_request(
                name, prompt_of(question), params_of(question), lora_request=adapter
            )


def _require_unit(subject: Subject, block: int) -> None:
    """vLLM enlarges a hybrid model's blocks until one holds a recurrent state."""
    if block > max(subject.unit, UNIT) and 4 * block <= (subject.longest or 4 * block):
        raise LargerBlocks(block)


def prompt_of(question: Question) -> dict[str, Any]:
    if question.embeddings is not None:
        prompt: dict[str, Any] = {"prompt_embeds": question.embeddings}
        if question.is_token is not None:
            prompt |= {
                "prompt_token_ids": question.tokens,
                "prompt_is_token_ids": question.is_token,
            }
        return prompt
    if question.text is not None:
        media = {"multi_modal_data": {"image": list(question.images)}} if question.images else {}
        return {"prompt": question.text, **media}
    prompt = {"prompt_token_ids": question.tokens}
    if question.sound is not None:
        heard = {"prompt": "", "multi_modal_data": {"audio": (question.sound, SAMPLING_RATE)}}
        return {"encoder_prompt": heard, "decoder_prompt": prompt}
    return prompt


def params_of(question: Question) -> Any:
    from vllm import PoolingParams, SamplingParams
    from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

    if question.task is not None:
        return PoolingParams(task=question.task, use_activation=question.options["use_activation"])
    options = {**question.options, "output_kind": RequestOutputKind.FINAL_ONLY}
    options.pop("bad_words_token_ids", None)  # For the reference. vLLM takes the words as text.
    if "structured_outputs" in options:
        options["structured_outputs"] = StructuredOutputsParams(**options["structured_outputs"])
    return SamplingParams(**options).clone()
