"""Streaming input: one request whose prompt grows by a turn after each answer."""

from copy import deepcopy
from dataclasses import replace

from hpu_selftest.checks.engine import Engine, Refused, params_of, prompt_of, refusals
from hpu_selftest.checks.states import Prompts
from hpu_selftest.judging.answers import Answers
from hpu_selftest.questions import Answer, Question, answers_in


def turns(engine: Engine, prompts: Prompts) -> Answers:
    """Most turns end on a stop token, for which the engine may have begun another step."""
    sayable = engine.subject.alphabet
    if pictures := engine.subject.pictures:  # The reference is given the answers as text.
        text = "".join(pictures.words)
        sayable = engine.llm.get_tokenizer().encode(text, add_special_tokens=False)
    options = {"allowed_token_ids": sayable, "stop_token_ids": sayable[::3], "max_tokens": 8}
    answers = []
    for number in range(4):
        questions = prompts.fresh(prompts.unit - 6 - number, 1 + number, 30)
        answers += _session(engine, f"session-{number}", [x.sampled(**options) for x in questions])
    return Answers(answers)


def _session(engine: Engine, name: str, questions: list[Question]) -> list[Answer]:
    """Each turn as the answer to all that the session had been given and had said by then."""
    answers = [_turn(engine, name, questions[0])]
    for question in questions[1:]:
        last, answer = answers[-1], _turn(engine, name, question)
        said = last.tokens[:-1]  # The next turn drops the token on which one ended.
        whole = replace(question, tokens=last.question.tokens + said + question.tokens)
        if question.text is not None:
            text = f"{last.question.text}{engine.llm.get_tokenizer().decode(said)}{question.text}"
            whole = replace(whole, text=text, images=last.question.images + question.images)
        answers.append(replace(answer, question=whole, prompt=last.prompt + said + answer.prompt))
    engine.llm.llm_engine.abort_request([name])
    return answers


def _turn(engine: Engine, name: str, question: Question) -> Answer:
    """Sends it as `AsyncLLM` does. `LLM` has no call for that."""
    from vllm.sampling_params import RequestOutputKind
    from vllm.v1.engine import EngineCoreRequest

    front, params = engine.llm.llm_engine, params_of(question)
    if "resumable" not in EngineCoreRequest.__struct_fields__:
        raise Refused("This vLLM takes no streaming input.")
    params.output_kind = RequestOutputKind.DELTA
    with refusals():
        request = front.input_processor.process_inputs(
            f"{name}-inner",
            deepcopy(prompt_of(question)),  # vLLM appends the later turns to it.
            params,
            supported_tasks=front.get_supported_tasks(),
            resumable=True,
        )
    request.external_req_id = name
    answer = Answer(question, list(request.prompt_token_ids), logprobs=[])
    front.output_processor.add_request(request, None, None, 0)
    front.engine_core.add_request(deepcopy(request))
    while answer.finish_reason is None:
        for result in front.step():
            (more,) = answers_in(result, question)
            answer = replace(
                answer,
                tokens=answer.tokens + more.tokens,
                logprobs=(answer.logprobs or []) + (more.logprobs or [])[: len(more.tokens)],
                finish_reason=more.finish_reason,
            )
    return answer
