"""A run's record of its splits, by which no later run is tested on what it trained on."""

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from contrastive.data.splits.leaks import REGARDLESS
from contrastive.data.splits.rules import Rule, mask_of
from contrastive.data.splits.splitter import GIVEN, SplitRows, Splitter
from contrastive.data.table import SplitName, Table
from contrastive.errors import UserError
from contrastive.runs.checkpoints import PROBE_FILE

Record = Mapping[str, Any]  # the content of splits.json
FILE_NAME = "splits.json"
RECORD_KEY = "splits"  # in the metadata of an export
ORIGIN = "as the run recorded it"
MOST_MEMBERS = 50_000  # of a split of shards
MOST_TRAINED = 4_000_000  # checksums, which take 11 bytes each
MAY_BE_TRAINED_ON = (
    "These rows or splits are not the ones that the run had, and it kept no record of what it "
    f"trained on, so the test split may hold such rows. Restore them. {REGARDLESS}"
)


def read_record(checkpoint: Path) -> Record | None:
    """The record of the run with this folder or checkpoint, or that which an export has."""
    path = checkpoint.expanduser().resolve()
    if path.suffix == ".safetensors" and path.name != PROBE_FILE:
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as export:
            return json.loads((export.metadata() or {}).get(RECORD_KEY, "null"))
        return None  # which its loader tells of
    folder = path if path.is_dir() else path.parent
    file = (folder.parent if folder.name == "checkpoints" else folder) / FILE_NAME
    try:
        record = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {file}: {error}. Restore it, or delete it.") from error
    return record if isinstance(record, dict) and "splits" in record else None


def without_names(record: Record) -> dict[str, Any]:
    """What an export keeps of a record: checksums and counts, and no path, class or heading."""
    kept = {key: record[key] for key in ("trained", "supervision", "rows") if key in record}
    splits = {
        name: {key: value for key, value in split.items() if key != "members"}
        | {
            "origin": GIVEN[name]
            if split["origin"].startswith(tuple(GIVEN.values()))
            else "held out"
        }
        for name, split in record["splits"].items()
        if name in GIVEN
    }
    splits["train"] = {"origin": "all that is not held out"}
    return kept | {"fingerprint": record["fingerprint"], "source": None, "splits": splits}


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
    if table.sets and table.set_numbers is not None:
        counts = table.set_numbers[splits.test].bincount(minlength=len(table.sets)).tolist()
        record["tested_of_sets"] = dict(zip((one.title for one in table.sets), counts, strict=True))
    if sum(map(len, trained)) > MOST_TRAINED:
        return record
    distinct = np.unique(np.concatenate([part.astype("<i8") for part in trained]))
    return record | {"trained": base64.b64encode(distinct.tobytes()).decode()}


def joined_records(first: Record | None, other: Record | None) -> Record | None:
    """The splits of `first`, with all that either of two runs trained on."""
    if not (first and other):
        return first or other
    trained = np.union1d(trained_on(first), trained_on(other))
    kinds = filter(None, (first.get("supervision"), other.get("supervision")))
    joined = {**first, "supervision": min(kinds, default=None)}
    if len(trained) == len(trained_on(first)):
        return joined
    # Without the fingerprint, so that the same data is checked against them all the same.
    return joined | {"trained": base64.b64encode(trained.tobytes()).decode(), "fingerprint": ""}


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
    mends: bool  # whether leaks are mended, or kept
    keeps_splits: bool

    def splits(self, fresh: SplitRows, seen: Tensor) -> tuple[SplitRows, list[str]]:
        """Splits, and notes on them. `seen` (N,) marks the rows that the run trained on.

        They are the run's own if most of its test rows are still there. Else they are chosen among
        the rows that are new.
        """
        if self.keeps_splits and (kept := self._kept(fresh)):
            return kept
        if not len(trained := trained_on(self.record)):
            is_chosen = (self.table.splits[fresh.test] == SplitName.TRAIN).any()
            if self.mends and self.keeps_splits and self._is_same_place and is_chosen:
                raise UserError(MAY_BE_TRAINED_ON)
            return fresh, []
        # An encoder that saw items, but not their labels, can still be probed on them.
        saw_only_items = self.splitter.validation_trains and "supervision" in self.record
        saw_only_items &= not self._is_supervised
        splits = fresh
        if self.keeps_splits or (self.mends and not saw_only_items):
            splits = self.splitter.split(self.table.splits, self.rule, seen, self._is_supervised)
        if self._is_supervised or not self.splitter.validation_trains:
            return splits, []
        splits = splits if 2 * len(splits.test) >= len(fresh.test) else fresh
        count, total = int(seen[splits.test].sum()), len(splits.test)
        if count <= 2 * total * len(trained) // 2**32:  # the checksums of files have 32 bits
            return splits, []
        note = f"The encoder was trained on {count:,} of the {total:,} test {self.splitter.noun}"
        if saw_only_items or not self.mends:
            return splits, [f"{note}{', without their labels' if saw_only_items else ''}."]
        raise UserError(
            f"{note}, and its run does not say whether with their labels. Add some that it has not "
            "seen. If it had no labels, set data.leaks=keep."
        )

    def unseen(self, splits: SplitRows, seen: Tensor, wanted: int) -> tuple[SplitRows, list[str]]:
        """Without the held-out rows whose answers the run saw. The test should have `wanted`."""
        noun, has_pairs = self.splitter.noun, self.table.has_pairs
        if not (has_pairs or self._is_supervised) or not (self.mends or self.keeps_splits):
            return splits, []
        test = splits.test[~seen[splits.test]]
        validation = splits.validation[~seen[splits.validation]] if has_pairs else splits.validation
        if wanted and not len(test) and not has_pairs:
            raise UserError(
                f"The encoder was trained on all the {noun} that could be tested, or on their "
                "copies or groups, and with their labels or positives. Scores on them would be too "
                f"high. Add some that it has not seen. {REGARDLESS}"
            )
        # Those that were only chosen go back, so that the new record describes these splits.
        back = splits.test[seen[splits.test] & (self.table.splits[splits.test] == SplitName.TRAIN)]
        train = torch.cat([splits.train, back]).sort().values
        note = (
            f"The test split has {len(test):,} {noun} and not {max(wanted, len(splits.test)):,}, "
            "since none that the earlier run trained on is tested on."
        )
        is_short = len(test) < len(splits.test) or 2 * len(test) < wanted
        return SplitRows(train, validation, test, splits.origins), [note] if is_short else []

    @property
    def _is_supervised(self) -> bool:
        return self.mends and bool(self.record.get("supervision"))

    @property
    def _is_same_place(self) -> bool:
        return bool(self.record["source"] == self.table.title)

    def _kept(self, fresh: SplitRows) -> tuple[SplitRows, list[str]] | None:
        """The run's own splits among today's rows, if they are of this data."""
        saved, given, noun = self.record["splits"], self.table.splits, self.splitter.noun
        if noun not in saved["test"]:
            return None
        validation, test = (self._find(saved[name]) for name in ("validation", "test"))
        wanted = self.record.get("tested_of_sets", {}).get(self.table.title, saved["test"][noun])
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
        is_by_position = not ("checksums" in saved["test"] or self.table.paths)
        if self.mends and is_by_position and self.record.get("rows", len(given)) != len(given):
            raise UserError(MAY_BE_TRAINED_ON)
        notes = []
        if len(test) < wanted:
            notes.append(f"{wanted - len(test):,} of the run's {wanted:,} test {noun} are gone.")
        listed = fresh.test[given[fresh.test] != SplitName.TRAIN]
        if added := int((~torch.isin(listed, torch.cat(list(held.values())))).sum()):
            notes.append(
                f"{added:,} test {noun} are left out, as they were not in the run's test split and "
                "it may have trained on them. To score them too, set recorded_splits=false."
            )
        return SplitRows(train, held["validation"], held["test"], origins), notes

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
        # A huge split lists none, and an export only their checksums.
        members = split.get("members", [None] * len(split.get("checksums", ())))
        paths = self.table.paths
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
