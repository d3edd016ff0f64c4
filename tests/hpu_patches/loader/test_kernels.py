"""Each registry, against the installed vLLM's own."""

import importlib
import sys

import pytest

from hpu_patches import PatchError
from tests.support.toys import entry

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("plugin")]

LINEAR = "vllm.model_executor.kernels.linear"
OPS = """
    from vllm.model_executor.custom_op import CustomOp
    class ToyOp(CustomOp): pass
    class ToyVariant(ToyOp): pass
"""


def kernel(registry, target, **fields):
    return {"registry": registry, "target": target, "impl": "fix.m:Ours", **fields}


@pytest.fixture
def ops(toys):
    toys.write(toy_ops=OPS, fix_m="from toy.ops import ToyOp\nclass Ours(ToyOp): pass")


def test_a_custom_op_is_registered_once_and_can_be_taken_back(toys, ops):
    started = toys.start(kernels=[kernel("custom_op", "toy.ops:ToyOp")])
    for _ in range(2000):
        started.register()
        started.load_general_plugins()
    op = toys.load("toy.ops").ToyOp
    assert type(op.__new__(op)).__name__ == "Ours"
    assert "does not cover ToyVariant" in started.status()["kernels-1"].detail
    started.undo()
    assert type(op.__new__(op)) is op


@pytest.mark.parametrize(
    ("name", "message"), [("ToyOpp", "has no `ToyOpp`"), ("ToyVariant", "must be a subclass")]
)
def test_a_wrong_custom_op_is_refused(toys, ops, name, message):
    with pytest.raises(PatchError, match=message):
        toys.start(kernels=[kernel("custom_op", f"toy.ops:{name}")]).force()


def test_an_attention_backend_is_imported_when_vllm_needs_it(toys):
    from vllm.v1.attention.backends import registry

    backend = registry.AttentionBackendEnum.TRITON_ATTN
    before = backend.get_path()
    toys.write(fix_m="class Other: pass")
    target = f"{registry.__name__}:register_backend"
    started = toys.start(kernels=[kernel("attention_backend", target, name=backend.name)])
    assert backend.get_path() == "fix.m.Ours"
    with pytest.raises(PatchError, match="the implementation does not exist"):
        backend.get_class()
    started.undo()
    assert backend.get_path() == before


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("vllm:ModelRegistry", "ToyForCausalLM"),
        ("vllm.model_executor.models.registry:ModelRegistry.register_model", "LlamaForCausalLM"),
    ],
)
def test_a_model_is_imported_when_vllm_needs_it(toys, target, name):
    from vllm import ModelRegistry

    before = dict(ModelRegistry.models)
    toys.write(fix_m="class Ours: pass")
    started = toys.start(kernels=[kernel("model", target, name=name)])
    assert name in ModelRegistry.get_supported_archs() and "fix.m" not in sys.modules
    assert ModelRegistry.models[name].load_model_cls() is sys.modules["fix.m"].Ours
    started.undo()
    assert ModelRegistry.models == before


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param(
            kernel("linear_kernel", f"{LINEAR}:register_linear_kernel", name="fp8_block"),
            marks=pytest.mark.release(">=0.35"),
        ),
        pytest.param(
            kernel("platform_table", f"{LINEAR}:_POSSIBLE_FP8_BLOCK_KERNELS"),
            marks=pytest.mark.release(">=0.20"),
        ),
    ],
)
def test_linear_kernels(toys, fields):
    from vllm.platforms import PlatformEnum

    table = importlib.import_module(LINEAR)._POSSIBLE_FP8_BLOCK_KERNELS
    before = {platform: list(kernels) for platform, kernels in table.items()}
    toys.write(fix_m="class Ours: pass")
    started = toys.start(kernels=[fields])
    assert table[PlatformEnum.OOT] == [*before.get(PlatformEnum.OOT, []), toys.load("fix.m").Ours]
    started.undo()
    assert table == before


def test_another_plugins_function_is_followed_to_where_it_was_assigned(toys):
    from vllm.v1.core import block_pool

    toys.write(
        toy_m="""
        from vllm.v1.core import block_pool
        def theirs(*args): return len(args)
        block_pool.extra = block_pool.BlockPool.extra = theirs
        block_pool.BlockPool.static = staticmethod(theirs)
        """
    )
    plugin = toys.start(entry("toy.m:theirs", "adapt", drop=["new"]))
    theirs, pool = toys.load("toy.m"), object.__new__(block_pool.BlockPool)
    try:
        assert (block_pool.extra(new=1), pool.extra(new=1), pool.static(new=1)) == (0, 1, 0)
        plugin.undo()
        assert block_pool.extra is block_pool.BlockPool.extra is pool.static is theirs.theirs
    finally:
        del block_pool.extra, block_pool.BlockPool.extra, block_pool.BlockPool.static
