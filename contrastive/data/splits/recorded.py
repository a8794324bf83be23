"""A run's record of its splits, by which no later run is tested on what it trained on."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.splits.rules import Rule, mask_of
from contrastive.data.splits.splitter import GIVEN, SplitRows, Splitter
from contrastive.data.table import SplitName, Table
from contrastive.errors import UserError

Record = Mapping[str, Any]  # the content of splits.json
FILE_NAME = "splits.json"
ORIGIN = "as the run recorded it"
MOST_MEMBERS = 50_000  # of a split of shards
MOST_TRAINED = 4_000_000  # checksums, which take 11 bytes each
MAY_BE_TRAINED_ON = (
    "These rows or splits are not the ones that the run had, so the test split may hold rows "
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


def make_record(
    table: Table,
    splits: SplitRows,
    checksums: np.ndarray,
    trained: Sequence[np.ndarray],
) -> dict[str, Any]:
    """Plain values for JSON. Held-out rows are listed by path, or else by position.

    Args:
        checksums: (N,) of each row's content.
        trained: the checksums of all that this run, and those that it started from, trained on.
    """
    listed: dict[str, dict[str, Any]] = {}
    for name, rows in splits.named().items():
        listed[name] = {"origin": splits.origins[name], table.noun: len(rows)}
        if name != "train" and not (table.is_large and len(rows) > MOST_MEMBERS):
            paths, members = table.paths, rows.tolist()
            listed[name]["members"] = [paths[row] for row in members] if paths else members
            listed[name]["checksums"] = checksums[members].tolist()
    record: dict[str, Any] = {"source": table.title, "root": table.root and str(table.root)}
    record |= {"rows": len(table), "splits": listed}
    if sum(map(len, trained)) > MOST_TRAINED:
        return record
    distinct = np.unique(np.concatenate([part.astype("<i8") for part in trained]))
    return record | {"trained": base64.b64encode(distinct.tobytes()).decode()}


def trained_on(record: Record | None) -> np.ndarray:
    """The checksums that `make_record` was given as `trained`."""
    return np.frombuffer(base64.b64decode((record or {}).get("trained", "")), "<i8")


@dataclass(frozen=True)
class Recalled:
    """Today's rows, beside the record of the run that today's starts from."""

    record: Record
    table: Table
    checksums: np.ndarray  # (N,)
    splitter: Splitter
    rule: Rule

    def splits(self, fresh: SplitRows, *parts: np.ndarray) -> tuple[SplitRows, list[str]]:
        """Splits that test nothing that the run trained on, and warnings.

        They are the run's own if most of its test rows are still there. Else they are chosen among
        the rows that are new, and whose `parts` (N,), such as a pair's query, are new too.
        """
        if kept := self._kept(fresh):
            return kept
        trained, noun = trained_on(self.record), self.splitter.noun
        if not len(trained):
            is_chosen = (self.table.splits[fresh.test] == SplitName.TRAIN).any()
            return fresh, [MAY_BE_TRAINED_ON] if self._is_same_place and is_chosen else []
        seen, *others = (torch.from_numpy(np.isin(x, trained)) for x in (self.checksums, *parts))
        splits = self.splitter.split(
            self.table.splits, self.rule, torch.stack([seen, *others]).any(0)
        )
        if self.splitter.validation_trains:
            # An encoder that saw all these items, but not their labels, can still be probed.
            splits = splits if 2 * len(splits.test) >= len(fresh.test) else fresh
            count, total = int(seen[splits.test].sum()), len(splits.test)
            by_chance = 2 * total * len(trained) // 2**32  # the checksums of files have 32 bits
            warning = (
                f"The encoder was trained on {count:,} of the {total:,} test {noun}, so scores on "
                "them may be too high. Add some that it has not seen."
            )
            return splits, [warning] if count > by_chance else []
        validation, test = (rows[~seen[rows]] for rows in (splits.validation, splits.test))
        warning = (
            f"The test split has {len(test):,} {noun} and not {len(fresh.test):,}, since none that "
            "the earlier run trained on is tested on."
        )
        is_short = len(test) < min(len(splits.test), len(fresh.test)) or 2 * len(test) < len(
            fresh.test
        )
        return replace(splits, validation=validation, test=test), [warning] if is_short else []

    @property
    def _is_same_place(self) -> bool:
        return bool(self.record["source"] == self.table.title)

    def _kept(self, fresh: SplitRows) -> tuple[SplitRows, list[str]] | None:
        """The run's own splits among today's rows, if they are of this data."""
        saved, given, noun = self.record["splits"], self.table.splits, self.splitter.noun
        if noun not in saved["test"]:
            return None
        validation, test = (self._find(saved[name]) for name in ("validation", "test"))
        wanted = saved["test"][noun]
        if len(test) == 0 or (not self._is_same_place and 2 * len(test) <= wanted):
            return None
        # A longer log has other latest rows.
        if self.table.times is not None and self.record.get("rows") != len(given):
            return None
        held = {"test": self._whole(test, SplitName.TEST)}
        held["validation"] = self._whole(
            validation[~torch.isin(validation, test)], SplitName.VALIDATION
        )
        train = torch.where(given == SplitName.TRAIN)[0]
        for name, rows in held.items():
            is_given = saved[name]["origin"].startswith(tuple(GIVEN.values()))
            if name == "validation" and self.splitter.validation_trains and not is_given:
                held[name] = rows[mask_of(len(given), train)[rows]]
                continue
            train = train[~mask_of(len(given), rows)[train]]
            train = train if is_given else self.rule.without_leaks(train, rows)
        origins = {name: one["origin"].removesuffix(f", {ORIGIN}") for name, one in saved.items()}
        origins |= {name: f"{origins[name]}, {ORIGIN}" for name in held}
        warnings = [] if "checksums" in saved["test"] or self.table.paths else [MAY_BE_TRAINED_ON]
        if len(test) < wanted:
            warnings.append(f"{wanted - len(test):,} of the run's {wanted:,} test {noun} are gone.")
        listed = fresh.test[given[fresh.test] != SplitName.TRAIN]
        if added := int((~torch.isin(listed, torch.cat(list(held.values())))).sum()):
            warnings.append(
                f"{added:,} test {noun} are left out, as they were not in the run's test split and "
                "it may have trained on them. To score them too, set recorded_splits=false."
            )
        return SplitRows(train, held["validation"], held["test"], origins), warnings

    def _whole(self, rows: Tensor, split: SplitName) -> Tensor:
        """`rows`, and the new ones that belong with them, such as a patient's later scans."""
        units, trained = self.rule.units, trained_on(self.record)
        if units is None or not len(trained) or (self.table.splits[rows] == split).any():
            return rows
        is_new = (self.table.splits == SplitName.TRAIN) & ~torch.from_numpy(
            np.isin(self.checksums, trained)
        )
        belongs = is_new & torch.isin(units, units[rows])
        return torch.where(belongs | mask_of(len(units), rows))[0]

    def _find(self, split: Record) -> Tensor:
        """The rows of a split's members, ascending. One that has moved is known by its checksum."""
        members, paths = split.get("members", []), self.table.paths  # a huge split lists none
        readable, names = np.flatnonzero(self.table.splits.numpy() >= 0), set(members)
        named = ((paths[row] if paths else row, row) for row in map(int, readable))
        by_name = {name: row for name, row in named if name in names} if names else {}
        alike = readable[np.isin(self.checksums[readable], split.get("checksums", []))]
        by_content = dict(zip(self.checksums[alike].tolist(), alike.tolist(), strict=True))
        # Positions shift as rows are inserted, but a record of pairs may have nothing else.
        has_only_positions = "pairs" in split and "checksums" not in split
        trusts_names = self._is_same_place and (paths is not None or has_only_positions)
        rows = set()
        checksums = split.get("checksums", [None] * len(members))
        for member, checksum in zip(members, checksums, strict=True):
            row = by_name.get(member)
            if row is None or not (self.checksums[row] == checksum or trusts_names):
                row = by_content.get(checksum)
            rows.add(row)
        return torch.tensor(sorted(row for row in rows if row is not None), dtype=torch.int64)
