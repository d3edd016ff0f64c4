"""The bridge's settings that a program can change while it runs. One is simulated."""

import contextlib
from collections.abc import Iterator

import torch

from hpu_runtime.simulator import native

# The kernels that stand in while compile-only mode is on.
_stand_ins: torch.library.Library | None = None


def get_pt_compile_only_mode() -> bool:
    return _stand_ins is not None


def set_pt_compile_only_mode(value: bool) -> None:
    """While it is on, a card compiles recipes without running them. The simulator runs them.

    A card then reads no token, so a warm-up's made-up ones may lie beyond the vocabulary.
    """
    global _stand_ins
    if value and _stand_ins is None:
        _stand_ins = torch.library.Library("aten", "IMPL")
        _stand_ins.impl("embedding", _embed_any_token, "HPU")
    elif not value and _stand_ins is not None:
        _stand_ins._destroy()
        _stand_ins = None


def _embed_any_token(weight: torch.Tensor, tokens: torch.Tensor, *_: object) -> torch.Tensor:
    # This op is not the program's, so it must not count as an eager shape.
    rows = native.call(torch.remainder, (tokens, len(weight)), {}, compiled=True)
    return weight.index_select(0, rows.flatten()).view(*tokens.shape, weight.shape[1])


@contextlib.contextmanager
def env_setting(var: str, val: bool) -> Iterator[None]:
    """Changes a setting until the block ends. Like the bridge, it raises KeyError for others."""
    if var.upper() != "PT_COMPILE_ONLY_MODE":
        raise KeyError(var)
    previous = get_pt_compile_only_mode()
    set_pt_compile_only_mode(val)
    try:
        yield
    finally:
        set_pt_compile_only_mode(previous)
