"""`contrastive embed`: write the features of every readable item, or a tower's vectors."""

import numpy as np
import torch

from contrastive.cli.building.data import data_options, is_pairs
from contrastive.cli.building.models import named_items, ready_model
from contrastive.cli.job import Job
from contrastive.cli.outputs import output_file
from contrastive.data.embeddings import write_embeddings
from contrastive.evaluation.features import embed_column, rows_of_items
from contrastive.models.base import ItemEncoder
from contrastive.models.loading import saved_digests
from contrastive.models.tower import Tower, check_width, encoder_of
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import counted, say, warn

LONGEST_NAME = 2_000  # characters; NumPy pads every name to the longest


def run(job: Job) -> None:
    output = output_file(job, ".npz")
    with output.staged() as new, atomic_write(new) as file:  # first, so a bad path costs no wait
        write_embeddings(file, arrays := _embed(job))
    count, width = arrays["embeddings"].shape
    say(f"Wrote {counted(count, 'embedding')} of width {width} to {output.path}")


def _embed(job: Job) -> dict[str, np.ndarray]:
    """Each distinct item comes once, at its first row, unless the rows have ids."""
    config, (table, maker) = job.config, named_items(job)
    side = config.tower or ("key" if is_pairs(config) else None)
    model, column = ready_model(job, maker, side), table.column
    for note in () if is_pairs(config) else table.notes:
        say(note)
    for warning in table.warnings:
        warn(warning)
    if isinstance(encoder := encoder_of(model), ItemEncoder) and column.values is not None:
        for notice in encoder.notices(column[torch.arange(len(column))]):
            say(f"Notice: {notice}")
    vectors, numbers = embed_column(model, column, data_options(config))
    check_width(config.width, vectors.shape[1])
    rows, places = rows_of_items(table, numbers, len(column))
    if table.ids is None:
        rows = rows[np.unique(places.numpy(), return_index=True)[1]]
    else:
        vectors, numbers = vectors[places], table.item_numbers(rows).tolist()
    is_numbered = table.numbers is None and table.paths is None
    names = map(str, numbers) if is_numbered else (column.names[n][:LONGEST_NAME] for n in numbers)
    arrays = {
        "embeddings": vectors.numpy(),
        "paths": list(names),
        "root": str(column.root or ""),
        "rows": rows.numpy(),
        "labels": table.labels[rows].numpy(),
        "classes": np.array(table.classes, dtype=str),
        "kind": column.kind,
    }
    if table.ids is not None:
        arrays["ids"] = [table.ids[row] for row in rows.tolist()]
    if config.width is not None:
        arrays["width"] = config.width
    if isinstance(maker.model, Tower):
        arrays |= {"tower": config.tower or "key", "digests": saved_digests(config.checkpoint)}
    elif side:
        arrays["tower"] = side
    return {name: np.asarray(values) for name, values in arrays.items()}
