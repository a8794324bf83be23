"""`contrastive embed tower=...`: the unit vectors of a column's distinct items."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.cli.job import Job
from contrastive.cli.pairs import is_pairs
from contrastive.cli.parts import choose_device, make_source
from contrastive.data.pairs.columns import ImageOptions, make_column
from contrastive.data.pairs.items import Numbering
from contrastive.data.shards.pair_table import open_table
from contrastive.errors import UserError
from contrastive.evaluation.originals import encode_originals
from contrastive.evaluation.pair_features import device_of, embed_items
from contrastive.modalities.image.sources.source import Source
from contrastive.models.loading import load_encoder
from contrastive.models.tower import Tower
from contrastive.runtime.terminal import say, warn

LONGEST_NAME = 2_000  # characters; NumPy pads every name to the longest


def embed_tower(job: Job) -> dict[str, np.ndarray]:
    """The output's arrays. Items come in the order of their first rows, over all splits."""
    config, role = job.config, job.config.tower or "key"
    if config.checkpoint is None:
        raise UserError("Name the trained towers with checkpoint=RUN.")
    tower = load_encoder(config.checkpoint, tower=config.tower)
    if not isinstance(tower, Tower):
        raise UserError(
            f"{config.checkpoint} was not trained on pairs. Use data=csv or data=folder."
        )
    tower.to(choose_device(config.trainer.accelerator))
    if not is_pairs(config):
        if tower.kind != "image":
            raise UserError(
                f"This tower encodes {tower.kind}s, not images. Name a table: data=pairs "
                f"data.root=FILE data.{role}=COLUMN."
            )
        arrays = _embed_images(tower, make_source(job), config)
    else:
        heading = config.data[role]
        table = open_table(
            config.data.root, {role: heading}, config.data.image_dir, config.data.cache_dir
        )
        items = Numbering(table, role, tower.kind)
        if not items.numbers:
            raise UserError(f"The column {heading} of {table.title} is empty. Check data.{role}.")
        if empty := (items.ids < 0).nonzero()[:, 0].tolist():
            warn(f"Skipped {len(empty):,} empty cells, the first in {table.place(empty[0])}.")
        if tower.kind == "image":
            arrays = _embed_images(tower, table.images(role, list(items.numbers)), config)
        else:
            arrays = _embed_column(tower, items)
    return arrays | {"tower": np.array(role), "kind": np.array(tower.kind)}


def _embed_images(tower: Any, source: Source, config: Any) -> dict[str, np.ndarray]:
    features, rows = encode_originals(
        tower.encoder, source, config.data.max_unreadable, config.data.workers
    )
    with torch.no_grad():
        parts = [tower.projector(part.to(device_of(tower))).cpu() for part in features.split(4096)]
    names = [source.paths[row] if source.paths else str(row) for row in rows]
    return _arrays(normalize(torch.cat(parts), dim=1), names, source.root if source.paths else None)


def _embed_column(tower: Any, items: Numbering) -> dict[str, np.ndarray]:
    column = make_column(items, ImageOptions())
    numbers = torch.arange(len(column))
    for notice in tower.encoder.notices(column[numbers]):
        say(f"Notice: {notice}")
    names = [name[:LONGEST_NAME] for name in column.names]
    return _arrays(embed_items(tower, column, numbers), names, None) | {
        "rows": np.array(items.first_rows)
    }


def _arrays(vectors: Tensor, names: list[str], root: Path | None) -> dict[str, np.ndarray]:
    return {
        "embeddings": vectors.numpy(),
        "paths": np.array(names),
        "root": np.array(str(root or "")),
    }
