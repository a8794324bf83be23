"""The files of one run. metrics.csv has a row for each step, with blanks for unmeasured values."""

import csv
import json
import math
import os
import platform
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from contrastive.errors import UserError
from contrastive.runs.migrate import migrate_settings, migrate_summary
from contrastive.runtime.files import atomic_write, write_csv, write_text

Row = dict[str, float]

FORMAT_VERSION = 1
MAX_CELL_BYTES = 32
LIBRARIES = (
    *("contrastive", "torch", "torchvision", "pytorch-lightning", "hydra-core", "numpy"),
    *("transformers", "timm"),
)


class RunFolder:
    """Reads and writes a run's records. A file that is not there yet reads as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.csv"
        self.summary = path / "summary.json"
        self.splits = path / "splits.json"
        self.report = path / "report.html"
        self.pictures = path / "pictures"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.wandb = path / "wandb"
        self.tensorboard = path / "tensorboard"

    @property
    def name(self) -> str:
        """The folder's name, with its parent's if it is only a sweep job's number."""
        path = self.path.resolve()
        return f"{path.parent.name}/{path.name}" if path.name.isdigit() else path.name

    def holds_a_run(self) -> bool:
        return self.summary.is_file() or (self.config.is_file() and self.metrics.is_file())

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def read_config(self) -> dict[str, Any]:
        return _read_mapping(self.config, yaml.safe_load)

    def read_settings(self) -> dict[str, Any]:
        """config.yaml as today's commands take it."""
        return migrate_settings(settings) if (settings := self.read_config()) else {}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        summary = {"format_version": FORMAT_VERSION, "versions": versions(), **summary}
        write_text(self.summary, _as_json(summary))

    def read_summary(self) -> dict[str, Any]:
        summary = _read_mapping(self.summary, json.loads)
        version = summary.get("format_version", FORMAT_VERSION)
        if not isinstance(version, int) or version > FORMAT_VERSION:
            raise UserError(
                f"{self.summary} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade contrastive to read it."
            )
        return migrate_summary(summary)

    def objective(self) -> float:
        """The one number that a sweep's job returns; NaN if the run has none."""
        value = self.read_summary()["objective"]["value"]
        return math.nan if value is None else value

    def append_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add measures to the step's row of metrics.csv."""
        add_row(self.metrics, step, metrics)

    def rewind_metrics(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run will write again."""
        if self.metrics.exists():
            write_rows(self.metrics, [row for row in self.read_metrics() if row["step"] <= step])

    def read_metrics(self) -> list[Row]:
        """One dict for each step: "step" and the measures taken at it."""
        return read_rows(self.metrics)

    def write_picture(self, name: str, png: bytes) -> Path:
        path = self.pictures / f"{name}.png"
        with atomic_write(path) as file:
            file.write(png)
        return path


@cache
def versions() -> dict[str, str | None]:
    """Those of this package, of its commit if that is known, of Python and of the libraries."""
    found: dict[str, str | None] = {"commit": None, "python": platform.python_version()}
    if (clone := Path(__file__).parents[2]).joinpath("conf").is_dir():
        project = tomllib.loads((clone / "pyproject.toml").read_text())["project"]
        found["contrastive"] = project["version"]
        if (clone / ".git").exists() and shutil.which("git"):
            words = ["git", "-C", str(clone), "describe", "--always", "--dirty", "--exclude=*"]
            found["commit"] = subprocess.run(words, capture_output=True, text=True).stdout.strip()
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # an extra
            found.setdefault(name, metadata.version(name))
    return found


def plain(value: Any) -> Any:
    """`value` as strict JSON can hold it: arrays become lists, and NaN and infinity None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_json(summary: Mapping[str, Any]) -> str:
    """Indented, but for the confusion matrix, which would take a line for each of its cells."""
    matrix = summary.get("confusion")
    if not isinstance(matrix, list | dict):
        return json.dumps(plain(summary), indent=2, ensure_ascii=False) + "\n"
    rest = _as_json({key: value for key, value in summary.items() if key != "confusion"})
    cells = json.dumps(matrix, separators=(",", ":")).replace("],[", "],\n    [")
    return rest.removesuffix("\n}\n") + f',\n  "confusion": {cells}\n}}\n'


def _read_mapping(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, yaml.YAMLError):
        content = None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.")
    return content


def read_rows(path: Path) -> list[Row]:
    """Every whole row, without its blanks."""
    return list(iterate_rows(path))


def iterate_rows(path: Path) -> Iterator[Row]:
    """The same, one at a time."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            # A line without its end was cut short, perhaps in the middle of a number.
            lines = (line for line in file if line.endswith("\n"))
            names = _header(lines)
            yield from (row for line in lines if (row := _parse(names, line)))


def write_rows(path: Path, rows: list[Row]) -> None:
    names = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
    write_csv(path, [names, *([row.get(name, "") for name in names] for row in rows)])


def add_row(path: Path, step: int, metrics: Mapping[str, float]) -> None:
    """Add measures to the step's row."""
    row = {name: float(value) for name, value in metrics.items()} | {"step": int(step)}
    if not (path.exists() and _add_in_place(path, row)):
        rows = {old["step"]: old for old in read_rows(path)}
        rows[step] = rows.get(step, {}) | row
        write_rows(path, [rows[key] for key in sorted(rows)])


def _add_in_place(path: Path, row: Row) -> bool:
    """Touch only the file's end, if that is enough: no new column, earlier step or torn line."""
    with path.open(encoding="utf-8", errors="replace") as text:
        names = _header(text)
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - MAX_CELL_BYTES * len(names)))
        line = b"".join(file.readlines()[-1:])
        last = _parse(names, line.decode(errors="replace")) if line.endswith(b"\n") else {}
        if not last or last["step"] > row["step"] or row.keys() - names:
            return False
        if last["step"] == row["step"]:
            row = last | row
            file.seek(end - len(line))
        file.write(",".join(str(row.get(name, "")) for name in names).encode() + b"\n")
        file.truncate()
    return True


def _header(lines: Iterable[str]) -> list[str]:
    """The column names, less the apostrophe that keeps a spreadsheet from running one."""
    guarded = tuple(f"'{sign}" for sign in "=+-@\t")
    try:
        names = next(csv.reader(lines), [])
    except csv.Error:
        return []
    return [name[1:] if name.startswith(guarded) else name for name in names]


def _parse(names: list[str], line: str) -> Row:
    """A line's numbers by name, or nothing if it is damaged."""
    try:
        cells = zip(names, line.strip().split(","), strict=True)
        row = {name: float(cell) for name, cell in cells if cell}
        return row | {"step": int(row["step"])}
    except (ValueError, KeyError, OverflowError):
        return {}
