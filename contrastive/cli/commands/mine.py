"""`contrastive mine`: write the pairs again, with hard negatives for each training row."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from contrastive.cli.building.data import is_pairs
from contrastive.cli.building.models import named_towers
from contrastive.cli.job import Job, output_file
from contrastive.data.columns import Column
from contrastive.data.prepare import Data
from contrastive.data.sources.pairs import PairTable
from contrastive.data.splits.rules import mask_of
from contrastive.data.table import ROLES, SplitName, locate
from contrastive.data.tables import mined
from contrastive.data.tables.reader import TableReader
from contrastive.errors import UserError
from contrastive.evaluation.mining import check_mining, mine_pairs
from contrastive.runs.outputs import exported_folder
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import counted, say, warn

NEGATIVES = "negatives"
CARRIED = (  # the settings under `data` that hold for the output as they did for its source
    *("query_kind", "key_kind", "columns", "labels", "unknown_labels", "na_filter", "history"),
    *("features", "features_kind", "catalogue_id", "below_min_score", "max_queries", "passage"),
    "latest_features",
)

Row = dict[str, Any]


def run(job: Job) -> None:
    config, output = job.config, Path(str(job.config.output)).expanduser()
    check_mining(config.negatives, config.margin)
    if not is_pairs(config):
        raise UserError("Mining needs pairs. Add data=pairs or data=beir, and data.root.")
    locate(config.data.root, "one table of pairs")
    collection = mined.collection_folder(output.resolve())
    with ExitStack() as outputs:
        file = outputs.enter_context(output_file(job, ".jsonl").staged()) if output.suffix else None
        folder = outputs.enter_context(exported_folder(collection, "mine", job.inputs()))
        data, reader, negatives = _mined(job)
        for split, rows in _rows(data, reader, negatives):
            is_apart = file and split == SplitName.TRAIN
            _write(file if file and is_apart else folder / mined.FILES[split], rows)
        if reader.corpus:
            listed = zip(reader.corpus_ids, reader.corpus, strict=True)
            heading = reader.heading("key")
            _write(folder / mined.CORPUS, ({"_id": id, heading: cell} for id, cell in listed))
        record = _record(job, data, reader, collection)
        (folder / mined.SETTINGS).write_text(json.dumps(record, indent=2))

    count = sum(map(len, negatives.values()))
    if short := sum(len(found) < config.negatives for found in negatives.values()):
        warn(
            f"{short:,} pairs have fewer than {config.negatives} negatives. For more, lower margin "
            "or add data.corpus."
        )
    pairs = counted(len(negatives), "training pair")
    say(f"Wrote {counted(count, 'negative')} for {pairs} to {output}")
    if file:
        say(f"The held-out rows and any corpus are in {collection.name}. Keep it beside that file.")
    say(f"To train on them: data.root={output}")


def _mined(job: Job) -> tuple[Data, TableReader, dict[int, list[Any]]]:
    """The data, its cells, and the negatives of each training pair by its row in the table."""
    data, towers = named_towers(job)
    if not isinstance(data.table, PairTable) or data.table.samples is not None:
        raise UserError("Mining writes a table, and cannot copy shards. Set data.root to a table.")
    if NEGATIVES in data.table.reader.whole():
        say("Notice: in the output, the mined negatives take the place of the column negatives.")
    found = mine_pairs(towers, data, job.config.negatives, job.config.margin).tolist()
    keys = data.train.key.column
    cells = [[_cell(keys, number) for number in numbers if number >= 0] for numbers in found]
    return data, data.table.reader, dict(zip(_in_source(data, data.train.rows), cells, strict=True))


def _in_source(data: Data, rows: Tensor) -> list[int]:
    """The reader's rows, of which the table has one for each passage if texts were cut."""
    return (rows if data.table.source_rows is None else data.table.source_rows[rows]).tolist()


def _cell(column: Column, number: int) -> Any:
    if column.modality.has_names:
        return column.names[number]
    item = column[torch.tensor([number])][0]
    return item.tolist() if hasattr(item, "tolist") else item


def _rows(
    data: Data, reader: TableReader, negatives: Mapping[int, list[Any]]
) -> Iterator[tuple[int, Iterator[Row]]]:
    """Each split that has rows, with their cells. Those below `min_score` are kept too."""
    columns = {name: cells for name, cells in reader.whole().items() if name != NEGATIVES}
    chosen = list(data.chosen.named().values())
    is_left_out = (data.table.splits >= 0) & ~mask_of(len(data.table), *chosen)

    def cells_of(row: int, split: int) -> Row:
        more = {NEGATIVES: negatives.get(row, [])} if split == SplitName.TRAIN else {}
        return {name: cells[row] for name, cells in columns.items()} | more

    for split, rows in zip(mined.FILES, [*chosen, is_left_out.nonzero()[:, 0]], strict=True):
        if len(rows):
            yield split, map(cells_of, dict.fromkeys(_in_source(data, rows)), repeat(split))


def _record(job: Job, data: Data, reader: TableReader, folder: Path) -> dict[str, Any]:
    """What `mined.read_record` reads."""
    given = job.settings()["data"]
    settings: dict[str, Any] = {role: reader.heading(role) for role in ROLES}
    settings |= {key: given[key] for key in CARRIED}
    settings["columns"]["score"] = reader.heading("score") or given["columns"]["score"]
    settings |= {"negatives": NEGATIVES, "min_score": reader.min_score}
    if any(column.root for column in data.table.columns):
        settings["image_dir"] = os.path.relpath(reader.root, folder)
    if given["catalogue"]:
        settings["catalogue"] = os.path.relpath(locate(given["catalogue"], ""), folder)
    return {
        "format_version": mined.FORMAT_VERSION,
        "data": settings,
        "query_id": reader.heading("query_id") or None,
        "has_corpus": bool(reader.corpus),
        "decimal_mark": reader.decimal_mark,
    }


def _plain(cell: Any) -> str:
    if isinstance(cell, bytes):
        raise UserError("The table holds files, which JSON cannot. Give their paths instead.")
    return str(cell)  # a date or a decimal of Parquet's


def _write(path: Path, rows: Iterable[Row]) -> None:
    with atomic_write(path) as file:
        for row in rows:
            file.write(f"{json.dumps(row, ensure_ascii=False, default=_plain)}\n".encode())
