"""Faster dropout and attention for a transformer on the CPU.

torch draws one random number for each value that dropout may drop, and the backward pass of its
fused attention is slow in bfloat16. Together they can take half of a step.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

LEVELS = 2**16  # a dropout probability is rounded to a multiple of 1 / LEVELS
LONGEST = 512  # beyond this many tokens, fused attention is worth its time for the memory it saves


def cpu_kernels(model: nn.Module, inputs: Tensor) -> AbstractContextManager[object]:
    """The context in which to run `model`. It changes nothing in eval mode or on an accelerator."""
    return _Replacing() if model.training and inputs.is_cpu else nullcontext()


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As torch's, but each random 64-bit number decides four values."""
    dropped = round(p * LEVELS)
    if not training or not 0 < dropped < LEVELS or inplace:
        return functional.dropout(input, p, training, inplace)
    words = torch.empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    levels = words.view(torch.int16)[: input.numel()].view(input.shape)
    kept = torch.ge(levels, dropped - LEVELS // 2, out=input.new_empty(input.shape))
    return (input * kept).mul_(LEVELS / (LEVELS - dropped))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """dropout(softmax(scale * query @ key^T + mask)) @ value, as `scaled_dot_product_attention`."""
    is_slow = dropout_p > 0 or (torch.is_autocast_enabled("cpu") and key.shape[-2] <= LONGEST)
    if is_causal or enable_gqa or not is_slow:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0, scores.new_tensor(torch.finfo(scores.dtype).min))
        scores += attn_mask.to(scores.dtype)
    return dropout(scores.softmax(-1), dropout_p) @ value


def lay_out_attention(model: nn.Module) -> None:
    """Have each `nn.MultiheadAttention` read its tokens in the order that it works in.

    Otherwise, where its weights take no gradient, torch copies them once for each token. For
    SigLIP's pooling layer that takes longer than the rest of the network.
    """
    for layer in model.modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_tokens_first)


def _tokens_first(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    batches = [x for x in inputs[:3] if x.is_cpu and x.ndim == 3 and not x.is_nested]
    # torch tells self-attention by the identity of its inputs.
    laid_out = {id(x): x.transpose(0, 1).contiguous().transpose(0, 1) for x in batches}
    return tuple(laid_out.get(id(x), x) for x in inputs)


REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.dropout: dropout,
    functional.scaled_dot_product_attention: attention,
}


class _Replacing(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return REPLACEMENTS.get(func, func)(*args, **kwargs or {})
