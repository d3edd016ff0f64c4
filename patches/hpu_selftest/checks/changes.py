"""States in which something that a cache was computed from changes, or fails to."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from safetensors.torch import load_file, save_file

from hpu_selftest.checks.engine import Engine, Refused, refusals
from hpu_selftest.checks.states import Prompts
from hpu_selftest.judging.answers import Answers


def reset_by_force(engine: Engine, prompts: Prompts) -> Answers:
    """The prefix cache is reset under running requests: in prefill, and while they decode."""

    def reset(step: int) -> None:
        if step in (1, 6, 7, 12):
            with refusals():
                engine.llm.reset_prefix_cache(reset_running_requests=True)

    questions = prompts.fresh(2 * prompts.unit + 9, 20, prompts.unit - 4)
    return Answers(engine.ask([each.sampled(max_tokens=30) for each in questions], reset))


def replaced(engine: Engine, prompts: Prompts) -> Answers:
    """One adapter's folder gets another's files, and is loaded again under the same name."""
    from vllm.lora.request import LoRARequest

    tokens, answers = prompts.tokens(2 * prompts.unit + 9), []
    number = len(engine.subject.adapters) + 1
    with tempfile.TemporaryDirectory() as folder:
        for variant in (0, 1):
            question = prompts.of(tokens, variant)
            shutil.copytree(str(question.adapter), folder, dirs_exist_ok=True)
            engine.llm.llm_engine.remove_lora(number)
            answers += engine.ask([question], adapter=LoRARequest("retrained", number, folder))
    return Answers(answers)


def half_reloaded(engine: Engine, prompts: Prompts) -> Answers:
    """The new checkpoint lacks a layer. The call must fail, and leave the old weights whole."""
    subject, questions = engine.subject, prompts.fresh(5, prompts.unit + 20)
    engine.call("reload_weights", weights_path=subject.folder)  # A platform may refuse any reload.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree((subject.successor or subject).folder, folder, dirs_exist_ok=True)
        file = Path(folder, "model.safetensors")
        half = {name: each for name, each in load_file(file).items() if ".layers.1." not in name}
        save_file(half, file, {"format": "pt"})
        with suppress(Exception):  # If it does not fail, the answers show the mixture.
            engine.call("reload_weights", weights_path=folder)
    engine.llm.reset_prefix_cache()
    return Answers(engine.ask(questions))


def reloaded_asleep(engine: Engine, prompts: Prompts) -> Answers:
    """The weights have no memory to be loaded into. The call may fail, but not the process."""
    with refusals():
        engine.llm.sleep(1)
    with suppress(Exception):
        engine.call("reload_weights", weights_path=engine.subject.folder)
    engine.llm.wake_up()
    return Answers(engine.ask(prompts.fresh(5, prompts.unit + 20)))


def woken_without_weights(engine: Engine, prompts: Prompts) -> Answers:
    """After the second level of sleep, a request is refused or is answered rightly."""
    questions, answers = prompts.fresh(5, prompts.unit + 20), []
    with refusals():
        engine.llm.sleep(2)
    engine.llm.wake_up()
    with suppress(ValueError, Refused):
        answers = engine.ask(questions[:1])
    engine.call("reload_weights", weights_path=engine.subject.folder)
    engine.llm.reset_prefix_cache()
    return Answers(answers + engine.ask(questions))
