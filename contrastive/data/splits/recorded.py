"""Using the splits that a run recorded, so that it is never tested on what it trained on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.splits.choosing import Splits
from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import Source, Split

Record = Mapping[str, Any]  # from `Data.record`

FILE_NAME = "splits.json"
ORIGIN = "as the run recorded it"
MAY_BE_TRAINED_ON = (
    "These images or splits are not the ones that the run had, so the test split may hold images "
    "that the encoder was trained on."
)


def read_record(checkpoint: Path) -> Record | None:
    """The record of the run with this folder or checkpoint. An export has none."""
    path = checkpoint.expanduser().resolve()
    folder = path if path.is_dir() else path.parent if path.suffix == ".ckpt" else None
    if folder is None:
        return None
    file = (folder.parent if folder.name == "checkpoints" else folder) / FILE_NAME
    try:
        record = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {file}: {error}. Restore it, or delete it.") from error
    return record if isinstance(record, dict) and "splits" in record else None


def recorded_splits(
    record: Record, source: Source, given: Tensor, checksums: np.ndarray, fresh: Splits
) -> tuple[Splits, list[str]]:
    """The run's splits among today's images, and warnings. For other data, they are `fresh`.

    `given` (N,) holds each image's `Split` in the source, or -1 if it cannot be read.
    """
    saved, is_same_place = record["splits"], record["source"] == source.title
    found = {
        name: _find(saved[name], source, given, checksums, is_same_place)
        for name in ("validation", "test")
    }
    test, wanted = found["test"], saved["test"]["images"]
    if len(test) == 0 or (not is_same_place and 2 * len(test) <= wanted):
        may_overlap = is_same_place and (given[fresh.test] == Split.TRAIN).any()
        return fresh, [MAY_BE_TRAINED_ON] if may_overlap else []

    validation = found["validation"][~torch.isin(found["validation"], test)]
    trains = given == Split.TRAIN
    trains[test] = False
    if saved["validation"]["origin"].startswith("the validation split"):
        trains[validation] = False
    else:
        validation = validation[trains[validation]]
    splits = Splits(torch.where(trains)[0], validation, test, _origins(saved))
    warnings = []
    if len(test) < wanted:
        warnings.append(f"{wanted - len(test):,} of the run's {wanted:,} test images are gone.")
    listed = fresh.test[given[fresh.test] != Split.TRAIN]
    if added := int((~torch.isin(listed, torch.cat([test, validation]))).sum()):
        warnings.append(
            f"{added:,} test images are left out, as they were not in the run's test split and it "
            "may have trained on them. To score them too, set recorded_splits=false."
        )
    return splits, warnings


def _find(
    split: Record, source: Source, given: Tensor, checksums: np.ndarray, is_same_place: bool
) -> Tensor:
    """The rows of a split's members, ascending. One that has moved is known by its checksum."""
    members = split.get("members", [])  # a very large split lists none
    readable, names = np.flatnonzero(given.numpy() >= 0), set(members)
    named = ((source.paths[row] if source.paths else row, row) for row in map(int, readable))
    by_name = {name: row for name, row in named if name in names} if names else {}
    alike = readable[np.isin(checksums[readable], split.get("checksums", []))]
    by_content = dict(zip(checksums[alike].tolist(), alike.tolist(), strict=True))
    trusts_names = is_same_place and source.paths is not None  # positions shift as rows are added
    rows = set()
    for member, checksum in zip(
        members, split.get("checksums", [None] * len(members)), strict=True
    ):
        row = by_name.get(member)
        if row is None or not (checksums[row] == checksum or trusts_names):
            row = by_content.get(checksum)
        rows.add(row)
    return torch.tensor(sorted(row for row in rows if row is not None), dtype=torch.int64)


def _origins(saved: Record) -> dict[str, str]:
    origins = {name: split["origin"].removesuffix(f", {ORIGIN}") for name, split in saved.items()}
    return origins | {name: f"{origins[name]}, {ORIGIN}" for name in ("validation", "test")}
