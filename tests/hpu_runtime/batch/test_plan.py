"""Whatever the limits and the step, passes cover it once, in order, on shapes that were warmed."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from hpu_runtime.batch.buckets import Buckets, Limits, spaced, thinned
from hpu_runtime.settings import AXES, Range

VARIABLES = st.dictionaries(
    st.tuples(st.sampled_from(AXES), st.sampled_from(["STEP", "MAX"])).map(
        lambda pair: "VLLM_{}_BUCKET_{}".format(*pair)
    ),
    st.integers(1, 40).map(str),
)
LIMITS = st.builds(
    Limits,
    block_size=st.sampled_from([16, 128]),
    model_len=st.integers(8, 600),
    sequences=st.integers(1, 20),
    tokens=st.integers(100, 700),
    drafts=st.integers(0, 3),
    decode_blocks=st.integers(1, 100),
    decodes=st.just(True),
    contexts=st.just(True),
    unsplit=st.just(1),
)


def test_sizes():
    assert spaced(Range(1, 1, 40), False, fine_from=8) == {1, 2, 4, 8, 12, 16, 24, 32, 40}
    assert spaced(Range(2, 8, 30), True) == {2, 4, 8, 16, 24, 30}
    assert spaced(Range(100, 128, 600), False) == {100, 256, 512, 600}


def test_padding_is_bounded():
    sizes = spaced(Range(8, 8, 128), True)
    assert thinned(sizes, 128, 50) == {8, 16, 32, 64, 128}
    assert thinned(sizes, 16, 50) == {8, 16, 32, 48, 64, 80, 96, 112, 128}
    assert thinned(sizes, 128, 0) == sizes


@settings(max_examples=150, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    LIMITS,
    VARIABLES,
    st.sampled_from(["exp", "lin", "pad", "file"]),
    st.randoms(use_true_random=False),
)
def test_passes_cover_the_step_on_known_shapes(
    plugin, tmp_path_factory, limits, variables, strategy, choose
):
    from hpu_runtime.batch.plan import Planner

    if strategy == "file":
        lines = [
            f"({choose.randint(1, 9)}, {query}, {choose.randint(query == 1, 9)})"
            for query in (1, 1, 5, 40, 40)
        ]
        path = tmp_path_factory.getbasetemp() / "buckets.txt"
        path.write_text("\n".join(choose.sample(lines, choose.randint(1, 5))))
        variables, strategy = {"VLLM_BUCKETING_FROM_FILE": str(path)}, "exp"
    with mock.patch.dict(os.environ, variables, VLLM_BUCKETING_STRATEGY=strategy):
        buckets = Buckets(limits)
    live, counts, drafts, budget = {}, {}, {}, limits.tokens
    for id_ in map(str, range(limits.sequences)):
        length = choose.randint(2, limits.model_len - limits.drafts)
        decoding = choose.random() < 0.6
        start = length - 1 if decoding else choose.randrange(length)
        drafts[id_] = [1] * choose.randint(0, limits.drafts) if decoding else []
        count = choose.randint(1, length - start) + len(drafts[id_])
        if count <= budget:
            budget -= count
            counts[id_] = count
            live[id_] = SimpleNamespace(
                id=id_,
                tokens=[0] * length,
                computed=start,
                scheduled=count,
                spans=(),
                prompt_len=length - decoding,
                params=SimpleNamespace(prompt_logprobs=choose.choice([None, 1])),
            )
    planner = Planner(buckets)
    admitted = set(choose.sample(sorted(live), len(live) // 3))
    plan = planner.plan(counts, drafts, live, admitted)

    positions, rows = {id_: [] for id_ in live}, []
    assert {batch.shape for batch in plan.passes} <= set(buckets.shapes())
    for batch in plan.passes:
        assert len(batch.chunks) <= batch.shape.batch
        for request, start, tokens, targets in batch.chunks:
            assert len(tokens) <= batch.shape.query
            positions[request.id] += range(start, start + len(tokens))
            rows += [row for row in targets if row != planner.spare_row]
    for id_, request in live.items():
        # With recurrent layers, a request that comes with a prefill has its drafts rejected unseen.
        unseen = len(drafts[id_]) if limits.states and id_ in admitted else 0
        assert request.scheduled == counts[id_] - unseen
        assert positions[id_] == list(range(request.computed, request.computed + request.scheduled))
    assert len(rows) == len(set(rows))
    drawing = [request.id for request, drafts in plan.draws if not drafts]
    assert plan.ids[: len(drawing)] == drawing and sorted(plan.ids) == sorted(live)
    assert len(plan.draws) <= buckets.draws.max
    assert max(rows, default=0) + buckets.draws.max <= planner.spare_row


@pytest.mark.parametrize("strategy", ["exp", "lin", "pad"])
@pytest.mark.parametrize("least", [1, 4, 10**6])
def test_no_variable_makes_a_shape_that_no_step_can_fill(monkeypatch, strategy, least):
    monkeypatch.setenv("VLLM_BUCKETING_STRATEGY", strategy)
    for axis in AXES:
        monkeypatch.setenv(f"VLLM_{axis}_BUCKET_MIN", str(least))
        monkeypatch.setenv(f"VLLM_{axis}_BUCKET_MAX", str(10**12))
    shapes = Buckets(Limits(128, 8192, 8, 1792, 0, 4096)).shapes()
    assert max(shape.batch * shape.query for shape in shapes) == 1792
    assert max(shape.batch for shape in shapes) == 8
    assert max(shape.blocks for shape in shapes) == 8 * 8192 // 128
