"""`torch.autocast("hpu")`: the ops that the bridge casts down or up by default."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_LOWERED = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    dot dropout feature_dropout leaky_relu linear log_softmax matmul mean mm mul mv
    scaled_dot_product_attention softmax
"""
# Only their input is lowered. Their weights and statistics keep their dtype.
_NORMS = "batch_norm group_norm instance_norm layer_norm"
_RAISED = """
    acos addcdiv asin atan2 bilinear binary_cross_entropy binary_cross_entropy_with_logits cdist
    cosh cosine_embedding_loss cosine_similarity cross_entropy_loss dist div divide embedding
    embedding_bag erfinv exp expm1 hinge_embedding_loss huber_loss kl_div l1_loss log log10 log1p
    log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    pdist poisson_nll_loss pow reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus
    tan topk triplet_margin_loss true_divide
"""

_KEY = "AutocastHPU"
_libraries: list[torch.library.Library] = []


def register() -> None:
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((others, aten))
    others.fallback(torch.library.fallthrough_kernel, _KEY)
    for names, call in ((_LOWERED, _lowered), (_NORMS, _input_lowered), (_RAISED, _raised)):
        for name in names.split():
            packet = getattr(torch.ops.aten, name)
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable:
                    aten.impl(op, functools.partial(_without_autocast, call, op), _KEY)


def _without_autocast(call: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))
    with torch._C._ExcludeDispatchKeyGuard(keys):
        return call(op, args, kwargs)


def _cast(values: Any, dtype: torch.dtype) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        eligible = tensor.dtype in (torch.float32, torch.bfloat16, torch.float16)
        return tensor.to(dtype) if eligible and tensor.device.type == "hpu" else tensor

    return tree_map_only(torch.Tensor, cast, values)


def _lowered(op: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = _cast((args, kwargs), torch.get_autocast_dtype("hpu"))
    return op(*args, **kwargs)


def _input_lowered(op: Any, args: Any, kwargs: Any) -> Any:
    return op(_cast(args[0], torch.get_autocast_dtype("hpu")), *args[1:], **kwargs)


def _raised(op: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = _cast((args, kwargs), torch.float32)
    return op(*args, **kwargs)
