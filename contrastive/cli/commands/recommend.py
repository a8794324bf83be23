"""`contrastive recommend`: each user's best items, of those that they have not seen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.cli.building.data import data_options, is_pairs, make_catalogue, make_users
from contrastive.cli.job import Job, output_file
from contrastive.data.columns import Column
from contrastive.data.notices import some
from contrastive.data.sources.pairs import DescribedIds
from contrastive.data.splits.recorded import read_record, trained_on
from contrastive.data.table import paired
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_column
from contrastive.evaluation.nearest import check_top
from contrastive.modality import modality_of
from contrastive.models.loading import load_towers
from contrastive.models.tower import Tower
from contrastive.runs.checkpoints import find_checkpoint, read_checkpoint
from contrastive.runtime.terminal import counted, say, warn
from contrastive.search.recommend import HEADER, WasSeen, recommend


def run(job: Job) -> None:
    config = job.config
    check_top(config.top)
    output, (query, key) = output_file(job, ".csv"), _towers(job)
    log = make_users(job, key.kind)
    for warning in log.warnings:
        warn(warning)
    log.items.add(key.encoder.known_items() or ())
    users, items = log.column, log.items.column
    device = choose_device(config.trainer.accelerator)
    queries, keys = _vectors(job, query.to(device), users), _vectors(job, key.to(device), items)
    popularity = log.chosen.bincount(minlength=len(items)) + _counts_of_run(job, items)
    also_seen = _seen_by_run(job, users, items)
    found = recommend(queries, keys.to(device), log.pairs, popularity, config.top, also_seen)
    counts = np.zeros(len(users), int)

    def table() -> Iterator[tuple[object, ...]]:
        yield HEADER
        for user, item, score in found:
            counts[user] += 1
            yield users.names[user], items.names[item], round(score, 6)

    output.write_csv(table())
    if unknown := _without_vector(items, keys):
        count = counted(len(unknown), "item")
        say(f"Not ranked, as unseen in training: {count} ({some(unknown, 3)}).")
    if new := _without_vector(users, queries):
        say(
            f"{len(new):,} of {len(users):,} users have no history that the run knows, and get the "
            f"most popular items, with the score 0: {some(new, 3)}."
        )
    if short := int((counts < config.top).sum()):
        say(f"{short:,} users have fewer than {config.top} unseen items left.")
    written = counted(int(counts.sum()), "recommendation")
    say(f"Wrote {written} for {counted(len(users), 'user')} to {output.path}")


def _towers(job: Job) -> tuple[Tower, Tower]:
    config = job.config
    if config.checkpoint is None:
        raise UserError("Name a run of experiment=next_item or recommender: checkpoint=RUN.")
    towers = load_towers(config.checkpoint)
    query, key = towers["query"], towers["key"]
    has_users = is_pairs(config) and (config.data.history or modality_of(query.kind).is_identifier)
    if not (has_users and isinstance(key, Tower) and _is_run(config.checkpoint)):
        raise UserError(
            f"{config.checkpoint} is not a run on a log of users and items. Train one with "
            "experiment=next_item, or find items for other queries with `contrastive search`."
        )
    if job.sets("data.catalogue") or job.sets("data.features"):
        if not (catalogue := make_catalogue(job)) or not key.encoder.known_items():
            raise UserError("Only a run that was trained with data.features reads a catalogue.")
        key = Tower(key.encoder.extended(DescribedIds([], catalogue)), key.projector)
    return query, key.eval()


def _is_run(path: str) -> bool:
    return find_checkpoint(Path(path)).suffix != ".safetensors"


def _vectors(job: Job, tower: Any, column: Column) -> Tensor:
    """(M, d), with zeros for what cannot be read."""
    vectors, numbers = embed_column(tower, column, data_options(job.config))
    return vectors.new_zeros(len(column), vectors.shape[1]).index_put_(
        (torch.tensor(numbers),), vectors
    )


def _without_vector(column: Column, vectors: Tensor) -> list[str]:
    return [column.names[row] for row in (~vectors.any(1)).nonzero()[:, 0].tolist()]


def _counts_of_run(job: Job, items: Column) -> Tensor:
    """A newer log may be too short to show what is popular."""
    counts = read_checkpoint(find_checkpoint(Path(job.config.checkpoint))).get("popular", {})
    return torch.tensor([counts.get(name, 0) for name in items.names])


def _seen_by_run(job: Job, users: Column, items: Column) -> WasSeen | None:
    """A newer log may lack the pairs that the run trained on, of which it kept hashes."""
    trained = trained_on(read_record(Path(job.config.checkpoint)))
    if not len(trained):
        if job.sets("data.root"):
            warn(
                "The run has no record of its pairs, so only what this log shows counts as seen. "
                "Give it all the rows of its users."
            )
        return None

    def was_seen(user: Tensor, item: Tensor) -> Tensor:
        pairs = paired(users.checksums[user.numpy()], items.checksums[item.numpy()])
        return torch.from_numpy(trained[np.searchsorted(trained, pairs, "right") - 1] == pairs)

    return was_seen
