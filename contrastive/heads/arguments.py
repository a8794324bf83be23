"""Turning the tensors of a direct call, `head(z1, z2)`, into a tagged problem."""

import warnings
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.rows import STORED, Problem, Rows


def make_problem(
    views: Sequence[Tensor],
    labels: Tensor | None,
    noise: Tensor | None,
    log_q: tuple[Tensor, Tensor] | None,
) -> Problem:
    """Check the arguments of `Head.forward`, and tag them."""
    _check(views, labels, noise, log_q)
    size, count = len(views[0]), len(views) if noise is None else 1
    rows = torch.arange(count * size, device=views[0].device)
    image = rows % size
    group = image if labels is None else labels.to(image.device, torch.long)[image]
    positives = len(views) - 1 if labels is None else None
    if noise is None:
        anchors = Rows.tag(torch.cat(list(views)), group, image, rows // size)
        in_order = anchors if labels is None and size > 1 else None
        return Problem(anchors, anchors, anchors, positives, in_order=in_order)

    if _holds_keys(noise, views[1]):
        warnings.warn(
            "noise= holds the keys, so each positive is also its own negative. For in-batch "
            "negatives call head.paired(query, key, symmetric=False), and pass any extra negatives "
            "as negatives=.",
            stacklevel=5,  # the caller of Module.__call__
        )
    key_log_q, noise_log_q = (None, None) if log_q is None else log_q
    nobody = (group.max() + 1).repeat(len(noise))
    query, key, noise = promoted(*views, noise)
    return Problem(
        Rows.tag(query, group, image, 0),
        Rows.tag(key, group, image, 1, key_log_q),
        Rows.tag(noise, nobody, nobody, STORED, noise_log_q),
        positives,
    )


pose = make_problem  # its name in the first release


def promoted(*tensors: Tensor) -> list[Tensor]:
    """The tensors in float64 if any is. `Rows.tag` brings all other types to float32."""
    dtype = reduce(torch.promote_types, (z.dtype for z in tensors))
    return [z.to(dtype) if dtype == torch.float64 else z for z in tensors]


def _holds_keys(noise: Tensor, keys: Tensor) -> bool:
    """Whether the noise starts or ends with the keys. Values are compared only on the CPU."""
    if len(noise) < len(keys):
        return False
    if not keys.is_cpu:  # reading a value would wait for the device
        return noise is keys or (not keys.is_meta and noise.data_ptr() == keys.data_ptr())
    return any(torch.equal(part, keys) for part in (noise[: len(keys)], noise[-len(keys) :]))


def _check(
    views: Sequence[Tensor],
    labels: Tensor | None,
    noise: Tensor | None,
    log_q: tuple[Tensor, Tensor] | None,
) -> None:
    if len(views) < (2 if labels is None else 1):
        raise UserError("An anchor needs a positive: pass two or more views, or one with labels=.")
    shape = views[0].shape
    if len(shape) != 2 or 0 in shape or any(view.shape != shape for view in views):
        shapes = ", ".join(str(tuple(view.shape)) for view in views)
        raise UserError(f"Views must share one shape (N, D) and not be empty, but got {shapes}.")
    if labels is not None and (labels.shape != shape[:1] or labels.is_floating_point()):
        raise UserError(
            f"labels must be {shape[0]} integers, one for each row, "
            f"but got {labels.dtype} of shape {tuple(labels.shape)}."
        )
    if noise is None:
        if log_q is not None:
            raise UserError("log_q describes how noise was drawn: pass noise= with it.")
        return
    if len(views) != 2:
        raise UserError(f"With noise=, pass a query and a key, not {len(views)} views.")
    if noise.shape[1:] != shape[1:]:
        raise UserError(f"noise must have shape (K, {shape[1]}), not {tuple(noise.shape)}.")
    if log_q is not None and [part.shape for part in log_q] != [shape[:1], noise.shape[:1]]:
        raise UserError(
            f"log_q must be a pair of shapes ({shape[0]},) for the keys "
            f"and ({len(noise)},) for the noise."
        )
