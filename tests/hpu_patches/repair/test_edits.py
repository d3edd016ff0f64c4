"""`verify --diff`: the source before, and after `git apply`."""

import subprocess
import textwrap

import pytest

OFFLOAD = "vllm.v1.kv_offload.abstract"
TO_0_21 = {"since": "0.20.2", "vllm": "0.21.0"}
TO_0_27 = {"since": "0.26.0", "vllm": "0.27.0"}

CASES = {
    "a moved name leaves its neighbours, and keeps its comment": (
        {},
        """
        from vllm.v1.attention.backend import (  # noqa: F401
            AttentionBackend,  # First.
            is_quantized_kv_cache,  # Second.
        )
        """,
        """
        from vllm.v1.attention.backend import (  # noqa: F401
            AttentionBackend,  # First.
        )
        from vllm.utils.torch_utils import (  # noqa: F401
            is_quantized_kv_cache,  # Second.
        )
        """,
    ),
    "a name that is read from its old module": (
        {},
        """
        def check(dtype):
            from vllm.v1.attention import backend
            return "é", backend.is_quantized_kv_cache(dtype)
        """,
        """
        def check(dtype):
            from vllm.v1.attention import backend
            from vllm.utils import torch_utils
            return "é", torch_utils.is_quantized_kv_cache(dtype)
        """,
    ),
    "a name in a string": (
        {},
        """
        from unittest import mock
        mock.patch('vllm.v1.attention.backend.is_quantized_kv_cache')
        """,
        """
        from unittest import mock
        mock.patch('vllm.utils.torch_utils.is_quantized_kv_cache')
        """,
    ),
    "a field, but not its namesake on another class": (
        {},
        f"""
        from {OFFLOAD} import OffloadingEvent
        def count(event: OffloadingEvent, other):
            return len(event.block_hashes), other.block_hashes, getattr(event, "block_hashes")
        """,
        f"""
        from {OFFLOAD} import OffloadingEvent
        def count(event: OffloadingEvent, other):
            return len(event.keys), other.block_hashes, getattr(event, "keys")
        """,
    ),
    "keywords": (
        {},
        f"""
        from {OFFLOAD} import OffloadingEvent
        OffloadingEvent(medium="CPU", removed=False, block_hashes=[], block_size=16)
        OffloadingEvent(
            block_hashes = [],  # None yet.
            block_size=16,  # Tokens.
            # Where they are.
            medium="CPU",
            removed=False,
        )
        OffloadingEvent([], 16, "CPU", False)
        """,
        f"""
        from {OFFLOAD} import OffloadingEvent
        OffloadingEvent(medium="CPU", removed=False, keys=[])
        OffloadingEvent(
            keys = [],  # None yet.
            # Where they are.
            medium="CPU",
            removed=False,
        )
        OffloadingEvent(keys=[], medium="CPU", removed=False)
        """,
    ),
    "a moved module, however it is imported": (
        TO_0_21,
        f"""
        import importlib
        import {OFFLOAD}
        import {OFFLOAD} as offload
        from vllm.v1.kv_offload import abstract
        from {OFFLOAD} import OffloadingManager
        {OFFLOAD}.LoadStoreSpec, offload.LoadStoreSpec, abstract.LoadStoreSpec
        importlib.import_module("{OFFLOAD}")
        """,
        """
        import importlib
        import vllm.v1.kv_offload.base
        import vllm.v1.kv_offload.base as offload
        from vllm.v1.kv_offload import base
        from vllm.v1.kv_offload.base import OffloadingManager
        vllm.v1.kv_offload.base.LoadStoreSpec, offload.LoadStoreSpec, base.LoadStoreSpec
        importlib.import_module("vllm.v1.kv_offload.base")
        """,
    ),
    "a renamed function, but not a local of its name": (
        TO_0_27,
        """
        from vllm.model_executor.layers.fused_moe import FusedMoE, RoutedExperts
        factory = FusedMoE
        def other(FusedMoE):
            return FusedMoE
        """,
        """
        from vllm.model_executor.layers.fused_moe import FusedMoEFactory, RoutedExperts
        factory = FusedMoEFactory
        def other(FusedMoE):
            return FusedMoE
        """,
    ),
    "an override takes the new parameter, and passes it on": (
        TO_0_27,
        """
        from vllm.v1.core.sched.async_scheduler import AsyncScheduler
        class Ours(AsyncScheduler):
            def _update_request_with_output(
                self,
                request,
                new_token_ids: list[int]  # Sampled.
            ):
                return super()._update_request_with_output(request, [])
        """,
        """
        from vllm.v1.core.sched.async_scheduler import AsyncScheduler
        class Ours(AsyncScheduler):
            def _update_request_with_output(
                self,
                request,
                new_token_ids: list[int],  # Sampled.
                is_stale: bool = False
            ):
                return super()._update_request_with_output(request, [], is_stale=is_stale)
        """,
    ),
    "a skipped constructor": (
        TO_0_27,
        '''
        import torch
        from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper
        class Wrapper(MultiHeadLatentAttentionWrapper):
            def __init__(self, *args, mla_modules=None, **kwargs):
                """Ours."""
                torch.nn.Module.__init__(self)
                self.ready = True
        ''',
        '''
        import torch
        from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper
        class Wrapper(MultiHeadLatentAttentionWrapper):
            def __init__(self, *args, mla_modules=None, **kwargs):
                """Ours."""
                torch.nn.Module.__init__(self)
                self.g_proj = mla_modules.g_proj
                self.dcp_q_replicate = False
                self.ready = True
        ''',
    ),
}


def applied(source, name="ours", **releases):
    file, patch = source.package / f"{name}.py", source.package.with_name("edits.patch")
    before = file.read_bytes()
    source.write("").run("--diff", patch, **releases)
    assert file.read_bytes() == before
    subprocess.run(["git", "apply", patch], cwd=patch.parent, check=True)
    return file.read_bytes()


@pytest.mark.parametrize(("releases", "before", "after"), CASES.values(), ids=CASES)
def test_an_edit(source, releases, before, after):
    edited = applied(source.write(before, "ours"), **releases)
    assert edited.decode() == textwrap.dedent(after).lstrip("\n")
    assert source.run(**releases).status == 0


def test_a_name_that_other_modules_take_stays(source):
    source.write("from vllm.utils.torch_utils import ModuleName", "ours")
    source.write("from acme.ours import ModuleName", "other")
    assert applied(source) == b"from vllm.utils.torch_utils import LayerName as ModuleName"


@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")]
)
def test_the_encoding_and_line_endings_stay(source, head, encoding):
    text = f"{head}import vllm.utils.torch_utils as utils\nif 1:\n\tx = 'é', utils.ModuleName\n"
    (source.package / "ours.py").write_text(text, encoding, newline="\r\n")
    expected = text.replace("ModuleName", "LayerName").replace("\n", "\r\n")
    assert applied(source) == expected.encode(encoding)


def test_what_cannot_be_edited_is_named(source, tmp_path):
    source.write("from vllm.v1.outputs import _combine_non_none")
    result = source.run("--diff", tmp_path / "edits.patch")
    assert (result.status, (tmp_path / "edits.patch").read_text()) == (1, "")
    assert "_combine_non_none" in result.out.partition("Still needs a person")[2]
