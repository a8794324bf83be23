"""`contrastive embed`: write the features of every readable item, or a tower's vectors."""

import numpy as np
import torch

from contrastive.cli.building.data import data_options, is_pairs
from contrastive.cli.building.models import digests_of, named_items, ready_model
from contrastive.cli.job import Job, output_file
from contrastive.data.embeddings import name_arrays, write_embeddings
from contrastive.data.splits.rules import first_copies
from contrastive.evaluation.features import embed_table
from contrastive.models.tower import Tower, check_width
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import counted, say

LONGEST_NAME = 2_000  # characters


def run(job: Job) -> None:
    output = output_file(job, ".npz")
    with output.staged() as new, atomic_write(new) as file:  # first, so a bad path costs no wait
        write_embeddings(file, arrays := _embed(job))
    count, width = arrays["embeddings"].shape
    say(f"Wrote {counted(count, 'embedding')} of width {width} to {output.path}")


def _embed(job: Job) -> dict[str, np.ndarray]:
    """A vector for each row. A column of pairs has each item once, unless the rows have ids."""
    config, (table, maker) = job.config, named_items(job)
    side = config.tower or ("key" if is_pairs(config) else None)
    model = ready_model(job, maker, side)
    if is_pairs(config):  # whose other column is not unused
        table.notes = ()
    options, has_ids = data_options(config), table.ids is not None
    if is_pairs(config) and side == "query" and options["passage"] is not None:
        options = {**options, "passage": "none"}  # as in training
    table, vectors, rows, places = embed_table(model, table, options)
    check_width(config.width, vectors.shape[1])
    if is_pairs(config) and not has_ids:
        first = np.unique(places.numpy(), return_index=True)[1]
        rows, places = rows[first], places[first]
    column, root = table.column, table.column.root if table.spans is None else table.root
    numbers, in_files = table.item_numbers(rows).tolist(), table.in_files(rows)
    if table.spans is not None:
        names = list(map(table.name, rows.tolist()))
    elif table.numbers is None and table.paths is None:
        names = list(map(str, numbers))
    else:
        names = [column.names[number][:LONGEST_NAME] for number in numbers]
        if not (column.modality.has_names or column.root):  # but is named by its first place
            is_repeat = first_copies(places) != torch.arange(len(places))
            for repeat in torch.where(is_repeat)[0].tolist():
                names[repeat] = f"row {int(in_files[repeat]) + 1}"
    is_in_order = torch.equal(places, torch.arange(len(vectors)))
    arrays = {
        "embeddings": (vectors if is_in_order else vectors[places]).numpy(),
        **name_arrays(names, are_exact=bool(root) or column.modality.is_identifier),
        "root": str(root or ""),
        "rows": in_files.numpy(),
        "labels": table.labels[rows].numpy(),
        "classes": np.array(table.classes, dtype=str),
        "kind": column.kind,
    }
    if table.spans is not None:
        arrays["spans"], arrays["checksums"] = table.spans[rows.numpy()], column.checksums[numbers]
        arrays["encoding"] = table.encoding or ""
    elif table.ids is not None:
        arrays["ids"] = [table.ids[row] for row in rows.tolist()]
    if config.width is not None:
        arrays["width"] = config.width
    arrays["digests"] = digests_of(job, maker.model)
    if side or isinstance(maker.model, Tower):
        arrays["tower"] = side or "key"
    return {name: np.asarray(values) for name, values in arrays.items()}
