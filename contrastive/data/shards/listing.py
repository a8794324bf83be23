"""Which files are the shards, and which split each belongs to."""

import glob
import os
import re
from collections import Counter
from pathlib import Path

from contrastive.data.files import walk
from contrastive.data.notices import some
from contrastive.data.shards.parquet import ParquetShard
from contrastive.data.shards.shard import Shard
from contrastive.data.shards.tar import TarShard
from contrastive.data.table import SPLIT_NAMES, SplitName, locate
from contrastive.errors import UserError
from contrastive.modality import names_a_file

FORMATS: dict[str, type[TarShard | ParquetShard]] = {".tar": TarShard, ".parquet": ParquetShard}
COMPRESSED = re.compile(r"\.(tar\.(gz|bz2|xz|zst)|tgz)$", re.IGNORECASE)
RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")  # WebDataset's train-{000..099}.tar
PATTERN = re.compile(r"[*?\[{]")
ONE_OF = re.compile(r"(\d+)-of-(\d+)")  # the hub's train-00003-of-00010.parquet


def find_shards(root: str | os.PathLike[str] | None, notes: list[str]) -> tuple[Path, list[Shard]]:
    """The shards that a folder, a file or a pattern names, and the folder that they are in."""
    folder, names = _files(root, notes)
    present = set(names)
    if compressed := [name for name in names if COMPRESSED.sub(".tar", name) not in present]:
        raise UserError(
            f"Compressed shards cannot be read out of order: {some(compressed, 3)} in {folder}. "
            "Turn them into .tar files, as with gunzip."
        )
    tars = {name[:-4] for name in names if name.lower().endswith(".tar")}
    # Beside each tar file, img2dataset writes a Parquet file of that name with its metadata.
    names = [n for n in names if _format(n) and n.removesuffix(".parquet") not in tars]
    if tars and (tables := [name for name in names if _format(name) is ParquetShard]):
        notes.append(f"Ignored beside the tar files: {some(tables, 3)}.")
        names = [name for name in names if _format(name) is TarShard]
    if not names:
        raise UserError(
            f"There are no .tar or .parquet files in {root}. Set data.root to a folder of shards, "
            "or use data=folder for a folder of images."
        )
    _note_missing(names, notes)
    splits = _splits(names, notes)
    return folder, [FORMATS[Path(n).suffix.lower()](folder / n, n, s) for n, s in splits.items()]


def names_shards(root: str | os.PathLike[str] | None) -> bool:
    """Whether `root` is a shard, a pattern of shards, or a folder of shards without images."""
    path = locate(root, "the folder that holds your data")
    if not path.is_dir():
        return bool(_format(str(root)) or COMPRESSED.search(str(root)))
    is_found = False
    for name in walk(path, []):
        if names_a_file(name) and not name.lower().endswith(".npy"):
            return False
        is_found |= bool(_format(name) or COMPRESSED.search(name))
    return is_found


def _files(root: str | os.PathLike[str] | None, notes: list[str]) -> tuple[Path, list[str]]:
    path = locate(root, "a folder of .tar or .parquet files")
    if path.is_dir():
        return path, list(walk(path, notes))
    given = os.path.abspath(os.path.expanduser(str(root)))  # noqa: PTH100, PTH111
    files: list[Path] = []
    for pattern in _expanded(given):  # not `path`: the hub's cache links to files without endings
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not matches:
            raise UserError(
                f"{pattern} does not exist. Set data.root to a folder of shards, one shard, or a "
                "pattern such as train-{000..099}.tar."
            )
        files += map(Path, matches)
    folder = Path(os.path.commonpath([file.parent for file in files]))
    return folder.resolve(), [file.relative_to(folder).as_posix() for file in files]


def _expanded(pattern: str) -> list[str]:
    if not (found := RANGE.search(pattern)):
        return [pattern]
    numbers = range(int(found[1]), int(found[2]) + 1)
    filled = (RANGE.sub(str(number).zfill(len(found[1])), pattern, count=1) for number in numbers)
    return [name for one in filled for name in _expanded(one)] or [pattern]


def _format(name: str) -> type[Shard] | None:
    return FORMATS.get(Path(name).suffix.lower())


def _note_missing(names: list[str], notes: list[str]) -> None:
    """Names that say how many shards there are show a download that was cut short."""
    series = Counter(
        ONE_OF.split(name)[0] + "*-of-" + found[2]
        for name in names
        if (found := ONE_OF.search(name))
    )
    for pattern, count in series.items():
        if count < (total := int(pattern.rpartition("-")[2])):
            notes.append(f"Only {count:,} of the {total:,} shards {pattern} are there.")


def _splits(names: list[str], notes: list[str]) -> dict[str, SplitName]:
    """A shard's split is the last such word in its path."""
    named = {}
    for name in names:
        words = [word for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
        if words:
            named[name] = SPLIT_NAMES[words[-1]]
    if SplitName.TRAIN not in named.values():
        if len(named) == len(names) and len(set(named.values())) == 1:  # one split, used alone
            named = {}
        return {name: named.get(name, SplitName.TRAIN) for name in names}
    if outside := [name for name in names if name not in named]:  # they could be test samples
        notes.append(
            f"Left out, as their names do not contain train, val or test: {some(outside, 3)}."
        )
    return named
