"""Parquet shards, as the Hugging Face hub and img2dataset write them."""

import json
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from contrastive.data.notices import some
from contrastive.data.shards.shard import Place, Sample, Shard
from contrastive.errors import UserError, import_extra
from contrastive.modality import names_a_file

ROWS_AT_ONCE = 256  # turned into Python's objects
NAME_COLUMNS = ("key", "__key__")  # img2dataset's, and that of a converted WebDataset

_lock = threading.Lock()
_groups: dict[str, OrderedDict[tuple[Shard, int], Any]] = {}  # of each column, the latest last


class ParquetShard(Shard):
    """A field is a column, a place is (row group, row in it), and a block is a row group.

    An image cell is bytes, or a `Path` where the file holds only the image's name.
    """

    noun = "column"

    def fields(self) -> list[str]:
        return list(self._schema().names)

    def image_field(self) -> str | None:
        types = import_extra("pyarrow", "parquet").types
        found = [
            column.name
            for column in self._schema()
            if types.is_binary(column.type)
            or types.is_large_binary(column.type)
            or (types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        ]
        found = [name for name in found if names_a_file(f".{name}")] or found
        if len(found) > 1:
            raise UserError(
                f"{self.path} may have images in the columns {some(found)}. Name one in "
                "data.columns.image (for pairs, in data.query or data.key)."
            )
        return found[0] if found else None

    def class_names(self, field: str) -> Sequence[str]:
        described = json.loads((self._schema().metadata or {}).get(b"huggingface", "{}"))
        feature = described.get("info", {}).get("features", {}).get(field)
        return feature.get("names", ()) if isinstance(feature, dict) else ()

    def scan(self, fields: Mapping[str, str]) -> Iterator[Sample]:
        first, number = next(iter(fields.values())), 0
        key = next((name for name in NAME_COLUMNS if name in self.fields()), None)
        columns = list({*fields.values(), key or first})
        with self._reading() as file:
            for group in range(file.num_row_groups):
                batches = file.iter_batches(ROWS_AT_ONCE, [group], columns, use_threads=False)
                for row, values in enumerate(v for batch in batches for v in batch.to_pylist()):
                    cells = {role: self._cell(values[field]) for role, field in fields.items()}
                    path = values[first].get("path") if isinstance(values[first], dict) else None
                    name = (values[key] if key and key not in fields.values() else path) or number
                    yield Sample(str(name).lstrip("/"), (group, row), group, cells)
                    number += 1

    def read(self, place: Place, field: str, blocks_kept: int) -> Any:
        group, row = place
        with _lock:
            kept = _groups.setdefault(field, OrderedDict())
            if (self, group) not in kept:
                while len(kept) >= max(blocks_kept, 2):  # threads may straddle two
                    kept.popitem(last=False)
                with self._reading() as file:
                    kept[self, group] = file.read_row_group(group, [field], use_threads=False)[0]
            kept.move_to_end((self, group))
            return self._cell(kept[self, group][row].as_py())

    def _cell(self, value: Any) -> Any:
        if isinstance(value, dict) and "bytes" in value:
            path = value.get("path")
            return value["bytes"] or (self.path.parent / Path(path) if path else None)
        return value

    def _schema(self) -> Any:
        with self._reading() as file:
            return file.schema_arrow

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
        try:
            with arrow.OSFile(os.fspath(self.path)) as source, self.path.open("rb") as file:
                self.check_unchanged(file.fileno())  # pyarrow 22 cannot give its own
                # Without pre_buffer pyarrow starts no threads, which forked workers would lack.
                yield parquet.ParquetFile(source, metadata=_footer(self), pre_buffer=False)
        except (OSError, arrow.ArrowException) as error:
            raise self.damaged(f"it is truncated, damaged or not Parquet ({error})") from error


@lru_cache(maxsize=64)
def _footer(shard: ParquetShard) -> Any:
    return import_extra("pyarrow.parquet", "parquet").read_metadata(shard.path)
