"""The image models that need an encoder of their own here, against transformers."""

import numpy as np
import pytest
import torch

from hpu_selftest.models.images import drawn
from hpu_selftest.models.text import Unavailable
from tests.support.engines import WARM, greedy, metric, no_new_shapes, worker_of
from tests.support.towers import OTHER, QUESTIONS, TALL, TOWERS

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

# The same tokens as an earlier question: first with its images, and then with another.
AGAIN = [QUESTIONS[1], (QUESTIONS[1][0], [OTHER, TALL])]


def saved(name, folder, seed=0):
    try:
        tower = TOWERS[name](seed)
    except Unavailable as error:
        pytest.skip(str(error))
    tower.save(folder)
    return tower


def every_model(but=(), marks=slow):
    params = [pytest.param(name, marks=() if name in but else marks) for name in TOWERS]
    return pytest.mark.parametrize("name", params)


def assert_sees(tower, **options):
    with tower.engine(max_num_batched_tokens=23, enable_prefix_caching=True, **options) as llm:
        results = tower.ask(llm, QUESTIONS)
        same, other = (tower.ask(llm, [question])[0] for question in AGAIN)
    tower.assert_agrees(QUESTIONS + AGAIN, [*results, same, other])
    assert same.num_cached_tokens > 16
    assert other.num_cached_tokens == 0


@every_model(but=("llama4", "mistral_large_3", "ernie4_5_vl"))
def test_answers(tmp_path, name):
    """Beside other requests, in chunks that end inside images, and from the cache."""
    assert_sees(saved(name, tmp_path))


@every_model()
def test_whole_prompts_that_are_preempted(tmp_path, name):
    tower = saved(name, tmp_path)
    questions = [("{} and so on", [drawn(40, 24 + 8 * (n % 3), n)]) for n in range(6)]
    blocks = 36 if name == "llama4" else 10  # It has four tables of blocks.
    with tower.engine(max_model_len=128, num_gpu_blocks_override=blocks) as llm:
        results = tower.ask(llm, questions, max_tokens=30)
        assert metric(llm, "vllm:num_preemptions") > 0
    tower.assert_agrees(questions, results)


@every_model()
def test_nothing_is_compiled_after_warm_up(simulator, tmp_path, name):
    tower = saved(name, tmp_path)
    with tower.engine(**{**WARM, "max_model_len": 160}) as llm, no_new_shapes(simulator):
        results = tower.ask(llm, QUESTIONS)
    tower.assert_agrees(QUESTIONS, results)


@slow
def test_pixtrals_layers_are_compiled(tmp_path):
    tower = saved("pixtral", tmp_path)
    with tower.engine(enforce_eager=False, env={"VLLM_SKIP_WARMUP": "true"}) as llm:
        traced = []
        for layer in worker_of(llm).get_model().vision_encoder.transformer.layers:
            layer.ffn_norm.register_forward_hook(
                lambda *_: traced.append(torch.compiler.is_compiling())
            )
        torch._dynamo.reset()
        tower.ask(llm, QUESTIONS[2:3])
    assert set(traced) == {True}


@every_model()
def test_new_weights(tmp_path, name):
    old, new = saved(name, tmp_path / "old"), saved(name, tmp_path / "new", seed=1)
    with old.engine() as llm:
        old.ask(llm, QUESTIONS)
        llm.collective_rpc("reload_weights", kwargs={"weights_path": new.path})
        results = new.ask(llm, QUESTIONS)
    new.assert_agrees(QUESTIONS, results)


@slow
def test_positions_that_are_loaded_in_place(tmp_path):
    """A reload may leave a weight at its address too, but that is the allocator's choice."""
    tower = saved("deepseek_ocr", tmp_path)
    (table,) = (x.data for name, x in tower.model.named_parameters() if name.endswith("pos_embed"))
    with tower.engine() as llm:
        tower.ask(llm, QUESTIONS[1:2])
        table.normal_()
        worker_of(llm).get_model().load_weights([("model.sam_model.pos_embed", table)])
        results = tower.ask(llm, QUESTIONS[2:3])
    tower.assert_agrees(QUESTIONS[2:3], results)


@sweep
@pytest.mark.parametrize("name", sorted(TOWERS.keys() - {"deepseek_ocr"}))
def test_tensor_parallel(tmp_path, name):
    assert_sees(saved(name, tmp_path), tensor_parallel_size=2)


@sweep
def test_later_stages_know_which_tokens_are_an_image(tmp_path):
    assert_sees(saved("ernie4_5_vl", tmp_path), pipeline_parallel_size=2)


@slow
def test_frames_of_a_video_become_one_item(tmp_path):
    tower = saved("kimi_k25", tmp_path)
    clips = [[drawn(40, 24, seed) for seed in range(count)] for count in (4, 3)]
    questions = [("{} and then {}", clips), ("{} or {}", [TALL, clips[1]])]
    with tower.engine(max_num_batched_tokens=23) as llm:
        tower.assert_agrees(questions, tower.ask(llm, questions))


@slow
def test_frames_of_a_video_are_joined_in_pairs(tmp_path):
    tower = saved("ernie4_5_vl", tmp_path)
    frames = [drawn(40, 24, seed) for seed in range(4)]
    video = (np.stack(frames), {"fps": 2.0, "total_num_frames": 4, "do_sample_frames": False})
    prompt = {"prompt": f"What is {tower.video}?", "multi_modal_data": {"video": video}}
    with tower.engine(max_num_batched_tokens=23, limit_mm_per_prompt={"video": 1}) as llm:
        results = llm.generate(prompt, greedy(), use_tqdm=False)
    tower.assert_agrees([("", [frames])], results)
