"""Turning the tensors of `head(z1, z2)` and `head.paired(query, key)` into tagged problems."""

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.rows import NO_PAIR, STORED, Problem, Rows, paired_problem
from contrastive.runtime import distributed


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
    item = rows % size
    group = item if labels is None else labels.to(item.device, torch.long)[item]
    positives = len(views) - 1 if labels is None else None
    if noise is None:
        anchors = Rows.tag(torch.cat(list(views)), group, item, rows // size)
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
        Rows.tag(query, group, item, 0),
        Rows.tag(key, group, item, 1, key_log_q),
        Rows.tag(noise, nobody, nobody, STORED, noise_log_q),
        positives,
    )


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


class Side(NamedTuple):
    """The queries, keys or hard negatives of `Head.paired`."""

    z: Tensor
    ids: Tensor | None
    log_q: Tensor | None


def make_paired_problems(
    query: Side, key: Side, hard: Side | None, symmetric: bool, gather: bool, shared_ids: bool
) -> list[Problem]:
    """Check the arguments of `Head.paired`, and tag them: one problem for each direction."""
    _check_paired(query, key, hard)
    if shared_ids and (query.ids is None or key.ids is None):
        raise UserError("shared_ids compares the ids of both sides: pass query_ids= and key_ids=.")
    count = len(query.z)
    extra = key.z[:0] if hard is None else hard.z.flatten(0, -2)
    zq, zk, extra = promoted(query.z, key.z, extra)
    parts = [(query.ids, zq), (key.ids, zk), (hard and hard.ids, extra)]
    spaces = [parts] if shared_ids else [parts[:1], parts[1:]]
    query_ids, key_ids, extra_ids = (ids for space in spaces for ids in _dense_ids(space, gather))
    log_q = key.log_q
    queries = Rows.tag(zq, key_ids, query_ids, 0, query.log_q)
    keys = Rows.tag(zk, query_ids, key_ids, 1, None if log_q is None else log_q[:count])

    forward = paired_problem(queries, keys, gather, shared_ids)
    if len(extra):
        log_q = log_q[count:] if log_q is not None and len(log_q) > count else None
        rows = Rows.tag(extra, torch.full_like(extra_ids, NO_PAIR), extra_ids, 1, log_q)
        has_ids = query.ids is not None and hard is not None and hard.ids is not None
        add = forward.with_hard_negatives if has_ids else forward.with_negatives
        forward = add(rows.gathered() if gather else rows)
    return [forward, paired_problem(keys, queries, gather, shared_ids)] if symmetric else [forward]


def _dense_ids(parts: Sequence[tuple[Tensor | None, Tensor]], gather: bool) -> list[Tensor]:
    """Small ids for each (ids, rows), equal where the given ones are. Rows without ids differ."""
    sizes = [len(z) for _, z in parts]
    rank, ranks = (distributed.rank(), distributed.world_size()) if gather else (0, 1)
    device = parts[0][1].device
    first = (ranks + rank) * sum(sizes)  # above all given ids, and the other ranks' rows
    dense = list(torch.arange(first, first + sum(sizes), device=device).split(sizes))
    given = {
        part: ids.flatten().to(device, torch.long).contiguous()
        for part, (ids, _) in enumerate(parts)
        if ids is not None
    }
    if given:
        known = torch.cat(list(given.values()))
        known = (distributed.gather(known) if gather else known).sort().values
        for part, ids in given.items():
            dense[part] = torch.searchsorted(known, ids)
    return dense


def _check_paired(query: Side, key: Side, hard: Side | None) -> None:
    shape = query.z.shape
    if len(shape) != 2 or 0 in shape or key.z.shape != shape:
        raise UserError(
            "query and key must share one shape (N, D) and not be empty, but got "
            f"{tuple(shape)} and {tuple(key.z.shape)}. Pass any further keys as negatives=."
        )
    rows: list[tuple[int, ...]] = [shape[:1]]
    _check_rows("query_ids", query.ids, rows, integers=True)
    _check_rows("key_ids", key.ids, rows, integers=True)
    _check_rows("query_log_q", query.log_q, rows)
    if hard is not None:
        if hard.z.ndim not in (2, 3) or hard.z.shape[-1] != shape[1]:
            raise UserError(
                f"negatives must have shape (K, {shape[1]}) or (N, H, {shape[1]}), "
                f"not {tuple(hard.z.shape)}."
            )
        if hard.ids is not None and key.ids is None:
            raise UserError("negative_ids are compared with the keys' ids: pass key_ids= too.")
        _check_rows("negative_ids", hard.ids, [hard.z.shape[:-1]], integers=True)
        rows.append(torch.Size([shape[0] + hard.z.shape[:-1].numel()]))
    _check_rows("log_q", key.log_q, rows)


def _check_rows(
    name: str, values: object, shapes: Sequence[tuple[int, ...]], integers: bool = False
) -> None:
    if values is None:
        return
    got = f"a {type(values).__name__}"
    if isinstance(values, Tensor):
        if values.shape in shapes and not (integers and values.is_floating_point()):
            return
        got = f"{values.dtype} of shape {tuple(values.shape)}"
    wanted = " or ".join(str(tuple(shape)) for shape in shapes)
    kind = "integers" if integers else "numbers"
    raise UserError(f"{name} must be a tensor of {kind} of shape {wanted}, but got {got}.")
