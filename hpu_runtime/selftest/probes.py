"""Looks for each fault that has been measured on a card, and that is safe to bring about.

The runtime avoids them all, so none fails a check. `ops` tries the ways that it takes instead.

Left out are those that hang a card or end its process: biased experts at real sizes, a gather of
gigabytes, an all-gather of nothing, SIGPIPE, and a failed allocation.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from hpu_runtime.selftest.trial import Sizes, Trial, attended, causal_bias, noise
from hpu_selftest.results import Verdict

BF16 = torch.bfloat16
_EXACT, _IN_FP32, _IN_BF16 = 0.0, 1e-3, 0.03


class Probe(NamedTuple):
    trial: Callable[[Sizes], Trial]
    fault: str


PROBES: dict[str, Probe] = {}
Maker = Callable[[Sizes], Trial]


def _probe(fault: str) -> Callable[[Maker], Maker]:
    def register(trial: Maker) -> Maker:
        PROBES[trial.__name__.replace("_", "-")] = Probe(trial, fault)
        return trial

    return register


def check(name: str, sizes: Sizes) -> Verdict:
    probe = PROBES[name]
    torch.manual_seed(0)
    trial = probe.trial(sizes)
    try:
        error = trial.error()
        present, seen = error > trial.limit, f"The gap is {error:.3g} of the largest value."
    except Exception as failure:
        present, seen = True, f"It raised {type(failure).__name__}: {str(failure).strip()[:200]}"
    if not present:
        return Verdict("passed", f"Absent: {probe.fault}.")
    return Verdict("passed", f"Present, and the runtime avoids it: {probe.fault}. {seen}")


def _like_the_host(
    function: Callable[..., torch.Tensor],
    *inputs: torch.Tensor,
    limit: float,
    compiled: bool = False,
) -> Trial:
    return Trial(function, inputs, function(*(each.clone() for each in inputs)), limit, compiled)


def _heads(
    sizes: Sizes, queries: int, keys: int, heads: int = 2
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    query, key, value = (noise(1, heads, n, sizes.head, scale=1.5) for n in (queries, keys, keys))
    return query, key, value


def _sdpa(*arguments: object) -> torch.Tensor:
    from habana_frameworks.torch.hpex.kernels import FusedSDPA

    return FusedSDPA.apply(*arguments)


def _last_queries(sizes: Sizes, queries: int, keys: int, softmax: str) -> Trial:
    """The host computes only the rows that are compared."""
    inputs, bias = _heads(sizes, queries, keys, heads=1), causal_bias(queries, keys).to(BF16)
    expected = attended(inputs[0][:, :, -8:], *inputs[1:], bias[:, :, -8:].float())

    def attend(*given: torch.Tensor) -> torch.Tensor:
        return _sdpa(*given, 0.0, False, None, softmax, True)[:, :, -8:]

    return Trial(attend, (*inputs, bias), expected, _IN_BF16)


@_probe("FusedSDPA disregards sinks")
def sinks(sizes: Sizes) -> Trial:
    inputs, sinks = _heads(sizes, 64, 64), torch.tensor([4.0, 6.0], dtype=BF16)
    expected = attended(*inputs, causal_bias(64, 64), sinks)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, s: torch.Tensor) -> torch.Tensor:
        defaults = (None, "None", True, None, "left", False, False, (-1, -1))
        return _sdpa(q, k, v, None, 0.0, True, *defaults, s)

    return Trial(attend, (*inputs, sinks), expected, _IN_BF16)


@_probe("FusedSDPA gives garbage beyond 2^28 pairs of a query and a key")
def many_pairs(sizes: Sizes) -> Trial:
    return _last_queries(sizes, *sizes.context, softmax="None")


@_probe("sine and cosine fail above about 150,000 radians")
def large_angles(sizes: Sizes) -> Trial:
    angles = torch.linspace(1e5, 1e6, 4096)
    return _like_the_host(lambda x: x.sin() + x.cos(), angles, limit=_IN_FP32, compiled=True)


@_probe("an int32 sum saturates where it should wrap around")
def int32_sums(sizes: Sizes) -> Trial:
    large = torch.arange(2**31 - 64, 2**31, dtype=torch.int64).int()
    return _like_the_host(lambda x: x + x, large, limit=_EXACT, compiled=True)


@_probe("`where` on integers is miscompiled")
def integer_where(sizes: Sizes) -> Trial:
    def choose(ids: torch.Tensor, held: torch.Tensor) -> torch.Tensor:
        return torch.where(ids >= 0, ids, held.index_select(0, (-ids).clamp(0, 63)))

    ids, held = torch.randint(-63, 150_000, (64,)), torch.randint(150_000, (64,))
    ids[::3] = -torch.arange(22)
    return _like_the_host(choose, ids, held, limit=_EXACT, compiled=True)


@_probe("an L2 norm, as in the gated delta rule, is miscompiled")
def l2_norm(sizes: Sizes) -> Trial:
    def normalize(x: torch.Tensor) -> torch.Tensor:
        return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()

    x = noise(64, sizes.heads, sizes.head, dtype=torch.float32)
    return _like_the_host(normalize, x, limit=_IN_FP32, compiled=True)


@_probe("a compiled write to one of two views of a state is lost")
def aliased_writes(sizes: Sizes) -> Trial:
    def write(pool: torch.Tensor, rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        pool[:, :32].index_copy_(0, rows, values)
        pool[:, 32:].index_copy_(0, rows, 2 * values)
        return pool + 0

    inputs = torch.zeros(8, 64), torch.tensor([5, 2]), noise(2, 32, dtype=torch.float32)
    return _like_the_host(write, *inputs, limit=_EXACT, compiled=True)


@_probe("a compiler pass breaks `einsum`")
def einsum(sizes: Sizes) -> Trial:
    x, weight = torch.randn(24, sizes.heads, 32), torch.randn(sizes.heads, 32, 48)

    def absorb(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.einsum("thd,hdl->thl", x, weight) + 1

    return _like_the_host(absorb, x, weight, limit=_IN_FP32, compiled=True)._replace(symbolic=True)


@_probe("an event does not cover a copy into unpinned memory")
def unpinned_copy(sizes: Sizes) -> Trial:
    def download(x: torch.Tensor) -> torch.Tensor:
        host, done = torch.zeros(x.shape, device="cpu"), torch.hpu.Event()  # type: ignore[attr-defined]
        host.copy_(x * 2, non_blocking=True)
        done.record()
        done.synchronize()
        return host.clone()

    x = torch.rand(sizes.tokens, sizes.hidden)
    return Trial(download, [x], 2 * x, _EXACT)


@_probe("attention confuses consecutive calls of one size and two shapes")
def consecutive_shapes(sizes: Sizes) -> Trial:
    x, shapes = noise(64, sizes.head), [(1, 2, 32, -1), (1, 4, 16, -1)]

    def twice(x: torch.Tensor) -> torch.Tensor:
        calls = [[x.view(shape)] * 3 for shape in shapes]
        return torch.cat(
            [_sdpa(*each, None, 0.0, False, None, "None", True).flatten() for each in calls]
        )

    expected = [attended(x.view(each), x.view(each), x.view(each)).flatten() for each in shapes]
    return Trial(twice, [x], torch.cat(expected), _IN_BF16)


@_probe("a compiled write through a view of another dtype is rejected")
def write_as_another_dtype(sizes: Sizes) -> Trial:
    def write(pool: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        pool.view(torch.float32)[1] = values
        return pool.view(torch.float32) + 0

    inputs = torch.zeros(4, 64, dtype=BF16), torch.randn(32)
    return _like_the_host(write, *inputs, limit=_EXACT, compiled=True)


@_probe("FusedSDPA disregards its window")
def window(sizes: Sizes) -> Trial:
    """The limit is wide, since the window's 15 keys may or may not count the query's own."""
    query, key, value = _heads(sizes, 256, 256)
    inputs = (query / 16, key, value.float().add(torch.arange(256.0).view(-1, 1) / 8).to(BF16))

    def attend(*given: torch.Tensor) -> torch.Tensor:
        return _sdpa(
            *given, None, 0.0, True, None, "fast", True, None, "left", False, False, (15, 0)
        )

    return Trial(attend, inputs, attended(*inputs, causal_bias(256, 256, 16)), 0.1)


@_probe("FusedSDPA's fast softmax fails from 32K tokens")
def fast_softmax(sizes: Sizes) -> Trial:
    return _last_queries(sizes, 16, min(sizes.context[1], 36_864), softmax="fast")


@_probe("a row whose keys are all masked is not zeros")
def masked_rows(sizes: Sizes) -> Trial:
    inputs, bias = _heads(sizes, 16, 16), torch.full((1, 1, 16, 16), -torch.inf, dtype=BF16)
    return Trial(
        lambda *given: _sdpa(*given), (*inputs, bias), torch.zeros(inputs[0].shape), _EXACT
    )


@_probe("float64 has the precision of float32")
def float64(sizes: Sizes) -> Trial:
    return _like_the_host(lambda x: x + 1e-10 - 1, torch.ones(8, dtype=torch.float64), limit=0.01)


@_probe("subnormal numbers become zero")
def subnormals(sizes: Sizes) -> Trial:
    return _like_the_host(lambda x: x * 1e-20 * 1e20, torch.full((8,), 1e-20), limit=0.01)


@_probe("an int64 sum saturates at 2^31")
def int64_sums(sizes: Sizes) -> Trial:
    return _like_the_host(lambda x: x + x, torch.full((8,), 2**31 - 1), limit=_EXACT)


@_probe("a maximum skips NaN, or a sort turns it into infinity")
def nan_in_maxima(sizes: Sizes) -> Trial:
    x = torch.randn(4, 300).index_fill(1, torch.tensor([7]), torch.nan)
    return _like_the_host(
        lambda x: torch.cat((x.amax(1), x.sort(1).values[:, -1])), x, limit=_EXACT
    )


@_probe("FP8 numbers above 240 read as NaN")
def large_fp8(sizes: Sizes) -> Trial:
    values = torch.tensor([256.0, 448.0])
    codes = values.to(torch.float8_e4m3fn)
    return Trial(
        lambda x: torch.ops.hpu.cast_from_fp8.default(x, None, torch.float32),
        [codes],
        values,
        _EXACT,
    )


@_probe("a row's rounding depends on the rows that come with it")
def batch_rounding(sizes: Sizes) -> Trial:
    def difference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return (x @ weight)[:1] - x[:1] @ weight

    inputs = noise(sizes.tokens, sizes.hidden), noise(sizes.hidden, sizes.intermediate)
    return Trial(difference, inputs, torch.zeros(1, sizes.intermediate), _EXACT)


@_probe("`multinomial` is biased")
def multinomial(sizes: Sizes) -> Trial:
    def shares(weights: torch.Tensor) -> torch.Tensor:
        drawn = torch.multinomial(weights.expand(20_000, -1).contiguous(), 1).cpu()
        return drawn.flatten().bincount(minlength=len(weights)) / len(drawn)

    weights = torch.tensor([0.5, 0.3, 0.15, 0.05])
    return Trial(shares, [weights], weights, 0.04)


@_probe("a large `unique` loses values")
def unique(sizes: Sizes) -> Trial:
    values = torch.randint(2**20, (sizes.tokens * 512,))
    return _like_the_host(lambda x: x.unique(sorted=True), values, limit=_EXACT)


@_probe("`roll` by a whole length misreads a strided tensor")
def roll(sizes: Sizes) -> Trial:
    return _like_the_host(lambda x: x.t().roll(8, 1), torch.randn(8, 6), limit=_EXACT)


@_probe("linear upsampling drifts")
def upsampling(sizes: Sizes) -> Trial:
    def stretch(x: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(x, size=20_011, mode="linear")

    return _like_the_host(stretch, torch.randn(1, 2, 3001), limit=_IN_FP32)


@_probe('a convolution with "valid" padding, followed by `glu`, does not compile')
def convolution(sizes: Sizes) -> Trial:
    def convolve(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.glu(functional.conv1d(x, weight, padding="valid"), 1)

    return _like_the_host(
        convolve, torch.randn(2, 4, 32), torch.randn(8, 4, 3), limit=0.01, compiled=True
    )
