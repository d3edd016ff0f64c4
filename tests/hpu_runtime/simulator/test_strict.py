"""What a card may do but does not promise: accepted by default, and refused in strict mode."""

import pytest
import torch
from torch.nn import functional

NOTE = "HPU_PATCHES_SIM_STRICT"


def on_device(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="hpu")


def rows():
    return on_device([[1.0, 2], [3, 4], [5, 6]])


def rms_norm(x):
    from habana_frameworks.torch.hpex.normalization import FusedRMSNorm

    return FusedRMSNorm.apply(x, x.new_ones(x.shape[-1]), 0.0)


def attention(queries, kv_heads, *rest):
    """Every score is equal, so each of two heads gives the mean number of the keys that it sees."""
    from habana_frameworks.torch.hpex.kernels import FusedSDPA

    v = on_device([0.0, 1, 2, 3]).view(1, 1, 4, 1).expand(1, kv_heads, 4, 1)
    return FusedSDPA.apply(v.new_zeros(1, 2, queries, 1), v, v, *rest)[0, 0, :, 0]


def experts(table, first=0):
    """Two experts, which multiply by 1 and by 10."""
    w12, w3 = on_device([[1.0], [1.0]]), [on_device([[1.0]]), on_device([[10.0]])]
    x, weights = on_device([[1.0]]), on_device([[0.5, 0.25]])
    return torch.ops.hpu.mixture_of_experts(
        x, on_device([table]), weights, [w12, w12], w3, True, "relu", first, first + 1
    )


def biased_experts():
    """The gate and the up value both reach their limit of 7."""
    x, w12, w3 = (on_device(each, torch.bfloat16) for each in ([[1]], [[9], [9]], [[1]]))
    biases = [w12[:, 0] * 0], [w3[0] * 0]
    span = {"permuted_weights": True, "experts_min": 0, "experts_max": 0}
    return torch.ops.hpu.mixture_of_experts.bias_fused_weights(
        x, on_device([[0]]), x, [w12], [w3], *biases, **span
    )


def int32(values):
    return on_device(values, torch.int32)


WINDOW = (None, 0.0, True, None, "None", True, None, "left", False, False, (1, 0))
CASES = {
    "index_select": (lambda: rows().index_select(0, on_device([-1, 0])), [[5, 6], [1, 2]], "-1"),
    "embedding": (lambda: functional.embedding(on_device([-2]), rows()), [[3, 4]], "negative"),
    "embedding_of_berts_padding": (
        lambda: functional.embedding(on_device([-1]) & ~(1 << 30), rows()).isfinite(),
        [[True, True]],
        "negative index",
    ),
    "index_copy": (
        lambda: rows().index_copy_(0, on_device([-1]), rows()[:1]),
        [[1, 2], [3, 4], [1, 2]],
        "negative index",
    ),
    "index_reduce": (
        lambda: rows().index_reduce_(0, on_device([-1, -1, 1], torch.int32), rows() * 2, "amax"),
        [[1, 2], [10, 12], [6, 8]],
        "negative index",
    ),
    "one_hot": (lambda: functional.one_hot(on_device([1, -1]), 2), [[0, 1], [0, 0]], "Class"),
    "norm_of_rank_2": (lambda: rms_norm(on_device([[2.0, -2]])), [[1, -1]], "ranks 3 to 5"),
    "int64_result": (lambda: on_device([2**20]) * 2**20, [2**40], "32 bits"),
    "int64_operand": (lambda: on_device([2**40]) >> 20, [2**20], "32 bits"),
    "int64_scalar": (lambda: on_device([7]) & 0xFFFFFFFF, [7], "32 bits"),
    "int64_in_place": (lambda: on_device([2**31 - 1]).add_(1), [2**31], "32 bits"),
    "int64_comparison": (lambda: on_device([2**32]) == 0, [False], "32 bits"),
    "int64_sum": (lambda: on_device([2**30] * 2, torch.int32).sum(), 2**31, "32 bits"),
    "int32_sum": (lambda: int32([2**31 - 1]) + 1, [-(2**31)], "saturate"),
    "int32_difference": (lambda: 1 - int32([-(2**31)]), [1 - 2**31], "saturate"),
    "int32_in_place": (
        lambda: int32([2**30]).add_(int32([2**29]), alpha=2),
        [-(2**31)],
        "saturate",
    ),
    "int32_total": (lambda: int32([2**30] * 4).sum(dtype=torch.int32), 0, "saturate"),
    "int32_running_total": (
        lambda: int32([2**30] * 2).cumsum(0, dtype=torch.int32),
        [2**30, -(2**31)],
        "saturate",
    ),
    "int32_index_add": (
        lambda: int32([2**30]).index_add(0, on_device([0]), int32([2**30])),
        [-(2**31)],
        "saturate",
    ),
    "large_angle": (lambda: on_device([0.0, -2e5]).cos().round(), [1, 1], "radians"),
    "float16_from_four_bits": (
        lambda: torch.ops.hpu.convert_from_uint4(
            int32([[3]]), on_device([[1.0]]), None, torch.float16
        )[0, :2],
        [3, 0],
        "float16",
    ),
    "biased_experts_in_bfloat16": (biased_experts, [[56]], "hangs the card"),
    "scatter_reduce": (
        lambda: rows()[0].scatter_reduce(0, on_device([0, 0]), rows()[2], "amax"),
        [6, 2],
        "repeated index",
    ),
    "expert_range": (lambda: experts([2, 3], first=2), [[3]], "ignores experts_min"),
    "expert_of_another_rank": (lambda: experts([1, 2]), [[5]], "ignores experts_min"),
    "expert_named_twice": (lambda: experts([1, 1]), [[7.5]], "names twice"),
    "causal_with_more_keys": (lambda: attention(2, 2, None, 0.0, True), [0, 0.5], "as many"),
    "window_with_more_keys": (lambda: attention(2, 2, *WINDOW), [1.5, 2.5], "disregards"),
    "window": (lambda: attention(4, 2, *WINDOW), [0, 0.5, 1.5, 2.5], "window_size, and disregards"),
    "sink": (
        lambda: attention(1, 2, None, 0.0, False, *WINDOW[3:-1], (-1, -1), on_device([0.0, 0])) * 5,
        [6],
        "sink, and disregards",
    ),
    "mask_that_broadcasts": (
        lambda: attention(2, 1, on_device([[[[True, True, False, False]]]])),
        [0.5, 0.5],
        "1 or q_heads",
    ),
    "mask_of_another_dtype": (
        lambda: attention(1, 2, on_device([[0, 0, 0, 0]], torch.bfloat16)),
        [1.5],
        "mask must be",
    ),
    "int64_lengths": (
        lambda: attention(4, 2, None, 0.0, True, None, "None", True, on_device([4]), "right"),
        [0, 0.5, 1, 1.5],
        "int32",
    ),
}


@pytest.mark.parametrize(("call", "expected", "message"), CASES.values(), ids=CASES)
def test_only_strict_mode_refuses(simulator, lenient, call, expected, message):
    assert call().tolist() == expected
    refusal = pytest.raises((RuntimeError, IndexError), match=f"{message}.*{NOTE}")
    with simulator.simulate(strict=True), refusal:
        call()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: torch.cat([on_device([2**40])] * 2)[1:].clone(), [2**40]),
        (lambda: on_device([2**40]).float() * 2**40, [2.0**80]),
        (lambda: on_device([2**30], torch.int32) * 4, [0]),
        (lambda: int32([2**31 - 2, -5]) + 1, [2**31 - 1, -4]),
        (lambda: int32([2**31 - 1]) + on_device([0.5]) > 0, [True]),
        (lambda: on_device([1e5, torch.inf]).cos().isnan(), [False, True]),
        (lambda: on_device([-(2**31)]) + (2**31 - 1), [-1]),
        (lambda: rows().scatter_reduce(1, on_device([[1, 0]] * 3), rows(), "amax")[0], [2, 2]),
        (lambda: functional.one_hot(on_device([1, 0])), [[0, 1], [1, 0]]),
        (lambda: experts([1, 0]), [[5.25]]),
    ],
)
def test_strict_mode_accepts_the_safe_forms(strict, call, expected):
    assert call().tolist() == expected


def test_an_index_beyond_the_axis_fails_in_both_modes(lenient):
    with pytest.raises((RuntimeError, IndexError), match="out of"):
        rows().index_select(0, on_device([3]))
    with pytest.raises((RuntimeError, IndexError), match="out of"):
        rows().index_copy_(0, on_device([-4]), rows()[:1])


def test_a_query_that_sees_no_key(simulator, lenient):
    mask = on_device([[True] * 4, [False] * 4])
    assert attention(2, 2, mask).tolist() == [1.5, 0]
    with simulator.simulate(strict=True):
        assert attention(2, 2, mask).isnan().tolist() == [False, True]


@torch.inference_mode()
def test_a_replayed_recipe_checks_its_values_too(strict):
    square = torch.compile(lambda x: x * x, backend="hpu_backend", fullgraph=True)
    assert [square(on_device([n])).item() for n in (2, 3)] == [4, 9]
    with pytest.raises(RuntimeError, match="32 bits"):
        square(on_device([2**16]))


@torch.inference_mode()
def test_expert_ranges_hold_in_a_compiled_graph(strict):
    def shard(x, table, weights, w12, w3):
        return torch.ops.hpu.mixture_of_experts(x, table, weights, [w12], [w3], True, "relu", 3, 3)

    shard = torch.compile(shard, backend="hpu_backend", fullgraph=True)
    x, weights, w12 = on_device([[1.0]]), on_device([[0.5, 0.25]]), on_device([[1.0], [1.0]])
    results = [shard(x, on_device([ids]), weights, w12, x * 8).item() for ids in ([3, 0], [5, 3])]
    assert results == [4, 2]


def test_a_mask_of_2_gib_fails_in_both_modes(simulator):
    from habana_frameworks.torch.hpex.kernels import FusedSDPA

    one = torch.zeros(1, 1, 1, 1, dtype=torch.bfloat16, device="hpu")
    q, k = one.expand(1, 1, 8192, 1), one.expand(1, 1, 131072, 1)
    for mode in (False, True):
        with simulator.simulate(strict=mode), pytest.raises(RuntimeError, match="2 GiB"):
            FusedSDPA.apply(q, k, k, one.expand(1, 1, 8192, 131072))


@pytest.mark.parametrize(
    ("queries", "keys", "mode", "message"),
    [(8192, 2**15 + 1, "None", r"2\^28 pairs"), (1, 2**15, "fast", "fast softmax")],
)
def test_long_attention(strict, queries, keys, mode, message):
    from habana_frameworks.torch.hpex.kernels import FusedSDPA

    one = torch.zeros(1, 1, 1, 1, dtype=torch.bfloat16, device="hpu")
    q, k, mask = (one.expand(1, 1, *shape) for shape in ((queries, 1), (keys, 1), (queries, keys)))
    with pytest.raises(RuntimeError, match=f"{message}.*{NOTE}"):
        FusedSDPA.apply(q, k, k, mask, 0.0, False, None, mode)


def test_a_gather_beyond_512_mib(strict):
    table, index = torch.zeros(1, 2**18, device="hpu"), on_device([0] * 513)
    with pytest.raises(RuntimeError, match=f"512 MiB.*{NOTE}"):
        table.index_select(0, index)
