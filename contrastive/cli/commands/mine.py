"""`contrastive mine`: write the training rows again, each with hard negatives."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from contrastive.cli.building.data import is_pairs
from contrastive.cli.building.models import named_towers
from contrastive.cli.job import Job, output_file
from contrastive.data.columns import Column
from contrastive.data.prepare import Data
from contrastive.data.sources.pairs import PairTable
from contrastive.errors import UserError
from contrastive.evaluation.mining import check_mining, mine_pairs
from contrastive.runs.outputs import exported_folder
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import counted, say, warn

FILES = {"train": "train.jsonl", "validation": "val.jsonl", "test": "test.jsonl"}


def run(job: Job) -> None:
    config, output = job.config, Path(str(job.config.output)).expanduser()
    check_mining(config.negatives, config.margin)
    if not is_pairs(config):
        raise UserError("Mining needs pairs. Add data=pairs or data=beir, and data.root.")
    if output.suffix:
        with output_file(job, ".jsonl").staged() as file:
            data, negatives = _mined(job)
            _write(file, _lines(data, "train", negatives))
    else:
        with exported_folder(output, "mine", job.inputs()) as folder:
            data, negatives = _mined(job)
            for name in (name for name in FILES if len(data.splits[name])):
                _write(folder / FILES[name], _lines(data, name, negatives))

    count = sum(map(len, negatives.values()))
    if short := sum(len(own) < config.negatives for own in negatives.values()):
        warn(
            f"{short:,} pairs have fewer than {config.negatives} negatives. For more, lower margin "
            "or add data.corpus."
        )
    pairs = counted(len(negatives), "training pair")
    say(f"Wrote {counted(count, 'negative')} for {pairs} to {output}")
    more = [f"data.image_dir={data.table.root}"] * any(
        c.root is not None for c in data.train.columns
    )
    say(f"To train on them: {' '.join([f'data.root={output}', 'data.negatives=negatives', *more])}")


def _mined(job: Job) -> tuple[Data, dict[int, list[Any]]]:
    """The data, and the negatives of each training pair by its row in the table."""
    data, towers = named_towers(job)
    if not isinstance(data.table, PairTable) or data.table.samples is not None:
        raise UserError("Mining writes a table, and cannot copy shards. Set data.root to a table.")
    if "negatives" in data.table.reader.whole():
        say("Notice: in the output, the mined negatives take the place of the column negatives.")
    found = mine_pairs(towers, data, job.config.negatives, job.config.margin).tolist()
    cells = [
        [_cell(data.train.key.column, number) for number in own if number >= 0] for own in found
    ]
    return data, dict(zip(data.train.rows.tolist(), cells, strict=True))


def _cell(column: Column, number: int) -> Any:
    if column.modality.has_names:
        return column.names[number]
    item = column[torch.tensor([number])][0]
    return item.tolist() if hasattr(item, "tolist") else item


def _lines(data: Data, split: str, negatives: dict[int, list[Any]]) -> Iterator[str]:
    """Each row of the split with its own cells. Those below `min_score` are kept too."""
    table: Any = data.table
    skipped = ["negatives"] * (split == "train")
    columns = {name: cells for name, cells in table.reader.whole().items() if name not in skipped}
    for row in data.chosen.named()[split].tolist():
        line = {name: cells[row] for name, cells in columns.items()}
        if split == "train":
            line["negatives"] = negatives.get(row, [])
        yield json.dumps(line, ensure_ascii=False, default=_plain)


def _plain(cell: Any) -> str:
    if isinstance(cell, bytes):
        raise UserError("The table holds files, which JSON cannot. Give their paths instead.")
    return str(cell)  # a date or a decimal of Parquet's


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)
