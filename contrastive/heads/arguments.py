"""Turning the tensors of a direct call, `head(z1, z2)`, into a tagged problem."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.rows import STORED, Problem, Rows


def pose(
    views: Sequence[Tensor],
    labels: Tensor | None,
    noise: Tensor | None,
    log_q: tuple[Tensor, Tensor] | None,
) -> Problem:
    """Check the arguments of `Head.forward`, and tag them."""
    _check(views, labels, noise, log_q)
    image = torch.arange(len(views[0]), device=views[0].device)
    group = image if labels is None else labels.to(image.device, torch.long)
    positives = len(views) - 1 if labels is None else None
    if noise is None:
        count = len(views)
        view = torch.arange(count * len(image), device=image.device) // len(image)
        anchors = Rows.tag(torch.cat(list(views)), group.repeat(count), image.repeat(count), view)
        return Problem(anchors, anchors, anchors, positives)

    dtype = reduce(torch.promote_types, (z.dtype for z in (*views, noise)))
    queries, keys = (Rows.tag(z.to(dtype), group, image, view) for view, z in enumerate(views))
    nobody = (group.max() + 1).repeat(len(noise))
    samples = Rows.tag(noise.to(dtype), nobody, nobody, STORED)
    if log_q is not None:
        keys = replace(keys, log_q=log_q[0].detach().to(keys.z))
        samples = replace(samples, log_q=log_q[1].detach().to(keys.z))
    return Problem(queries, keys, samples, positives)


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
