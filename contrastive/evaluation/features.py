"""Encoding a collection: one loop, whose work is shared between processes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from contrastive.data.batch import Batch, Features
from contrastive.data.cache import Entry
from contrastive.data.columns import Column, Options, Read
from contrastive.data.loader import load_batches
from contrastive.data.notices import Notices, printable, report_skipped, some
from contrastive.data.split import Split
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.models.base import BaseEncoder, ItemEncoder, device_of
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Model, encoder_of
from contrastive.runtime import distributed
from contrastive.runtime.terminal import say, track, warn

Part = tuple[Any, Tensor]  # anything whose `[numbers]` is a batch, and the numbers that are wanted


class Embedded(NamedTuple):
    table: Table  # with a row for each passage, if its texts were cut
    vectors: Tensor  # (M, D), one for each distinct item
    rows: Tensor  # (N,) those of the table that have one
    places: Tensor  # (N,) of each row's vector


@torch.no_grad()
def map_items(
    function: Callable[[Any], Tensor],
    parts: Sequence[Part],
    size: int,
    description: str,
    everywhere: bool = False,
) -> Tensor:
    """`function`'s rows for all `parts`, `size` items at a time, as one float32 tensor on the CPU.

    Every process must call this. Only the first receives the rows, unless `everywhere` is set.
    """
    ranks, rank = distributed.world_size(), distributed.rank()
    rows, done, total = torch.empty(0), 0, sum(len(numbers) for _, numbers in parts)
    for items, numbers in (part for part in parts if len(part[1])):
        rounds = numbers.split(size * ranks)
        # The last round is padded so that ranks agree in shape. The padding is dropped below.
        padded = (torch.cat([ids, ids[-1:].repeat(-len(ids) % ranks)]) for ids in rounds)
        batches = load_batches(items, [ids.chunk(ranks)[rank] for ids in padded])
        for ids, batch in zip(rounds, track(batches, description, len(rounds)), strict=True):
            found = distributed.gather(function(batch).float())[: len(ids)]
            if len(found) and (everywhere or rank == 0):
                if done == 0:
                    rows = torch.empty(total, *found.shape[1:], dtype=torch.float32)
                rows[done : done + len(found)] = found
                done += len(found)
    return rows[:done]


def pass_size(model: Model) -> int:
    """How many items to encode at a time."""
    encoder = encoder_of(model)
    return int(min(usual := encoder.items_at_once(), encoder.micro_batch_size or usual))


def whole(sets: Sequence[Split]) -> list[Part]:
    return [(items, torch.arange(len(items))) for items in sets]


def encode(model: Model, sets: Sequence[Split], pipeline: Any = None) -> Tensor:
    """(N, D) for the rows of all `sets`, on the first process. See `encode_batch`."""

    def features(batch: Batch) -> Tensor:
        return model.encode_batch(batch.items, pipeline)

    with evaluating(model):
        return map_items(features, whole(sets), pass_size(model), "Encoding")


def embed_items(model: Model, column: Column, numbers: Tensor) -> Tensor:
    """(N, D) for these items of a loaded column, on every process."""
    parts, description = [(column, numbers)], f"Encoding {column.heading}"
    with evaluating(model):
        return map_items(model.encode_batch, parts, pass_size(model), description, True)


def embed_column(
    model: Model, column: Column, options: Options, wanted: Tensor | None = None
) -> tuple[Tensor, list[int]]:
    """(N, D) for the readable items of a column that is not loaded, and their N numbers.

    Files are read as they are, so that the result is exactly `load_encoder`'s.
    """
    reader, notices = column.reader(encoder_of(model), options), Notices()
    for note in getattr(reader, "notes", ()):
        say(note)
    numbers: list[int] = []
    skipped: dict[str, str] = {}

    def features(read: Read) -> Tensor:
        numbers.extend(read.numbers)
        skipped.update({column.names[number]: cause for number, cause in read.skipped.items()})
        for number, notice in read.notices.items():
            notices.add(notice, number)
        return model.encode_batch(read.items) if read.numbers else torch.empty(0)

    with evaluating(model):
        parts = [(reader, torch.arange(len(column)) if wanted is None else wanted)]
        vectors = map_items(features, parts, pass_size(model), "Encoding")
    notices.report(column.names.__getitem__)
    if len(skipped) == 1 and not numbers:
        raise UserError("Cannot read {}: {}.".format(*skipped.popitem()))
    report_skipped(skipped, len(column), column.modality.plural, options["max_unreadable"])
    if not numbers:
        raise UserError(f"There are no readable {column.modality.plural}. Check data.root.")
    return vectors, numbers


def embed_table(model: Model, table: Table, options: Options, **changes: Any) -> Embedded:
    """The rows whose item is readable and known to the model, after saying what else there is.

    `changes` are to the table's column.
    """
    table = table.column.modality.divided(table, 0, encoder := encoder_of(model), options)
    column = replace(table.column, **changes)
    for note in (*table.notes, *column.notes):
        say(note)
    for warning in table.warnings:
        warn(printable(warning))
    column.check_known(encoder, options)
    wanted = _known_items(column, encoder)
    if isinstance(encoder, ItemEncoder) and column.values is not None and column.documents is None:
        for notice in encoder.notices(column[wanted]):
            say(f"Notice: {notice}")
    vectors, numbers = embed_column(model, column, options, wanted)
    places = torch.full((len(column) + 1,), -1)  # the last is for rows without an item
    places[numbers] = torch.arange(len(numbers))
    places = places[table.item_numbers(torch.arange(len(table)))]
    return Embedded(table, vectors, rows := torch.where(places >= 0)[0], places[rows])


def _known_items(column: Column, encoder: BaseEncoder) -> Tensor:
    """Their numbers. The others would all get one vector, and are listed."""
    if (is_known := column.modality.knows(column, encoder)) is None or is_known.all():
        return torch.arange(len(column))
    names = [column.names[number][:40] for number in (~is_known).nonzero()[:, 0].tolist()]
    plural, listed = column.modality.plural, some(names, 20)
    if not is_known.any():
        raise UserError(f"The encoder knows none of these {plural}: {listed}. Check the column.")
    warn(f"Left out {len(names):,} of {len(column):,} {plural}, unknown to the encoder: {listed}.")
    return is_known.nonzero()[:, 0]


def frozen_features(encoder: BaseEncoder, column: Column, folder: Path | None) -> Features:
    """What a frozen encoder makes of every item. It is kept in `folder` for the next run."""
    entry = folder and _cache_entry(encoder, column, folder)
    saved = entry.load() if entry else None
    # Machines may not share the folder, and all of them encode or none does.
    if not distributed.largest(int(saved is None)) and saved is not None:
        return Features(torch.from_numpy(saved["features"]))
    features = embed_items(encoder, column.kept_for(encoder), torch.arange(len(column)))
    if entry and distributed.rank() == 0:
        with suppress(OSError), entry.locked():
            entry.save({"features": features.numpy()})
    return Features(features)


def _cache_entry(encoder: BaseEncoder, column: Column, folder: Path) -> Entry | None:
    """Keyed by all that the features depend on; None for a backbone whose code is the user's."""
    described = column.modality.describe(encoder)
    if described is None or described.get("architecture", True) is None:
        return None
    device = device_of(encoder).type
    precision = torch.is_autocast_enabled(device) and str(torch.get_autocast_dtype(device))
    facts = [described, column.digest, column.stored_size, device, precision, torch.__version__]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return Entry(folder / "features", digest.hexdigest())
