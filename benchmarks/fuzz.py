"""Feed damaged input to the parsers that this project wrote itself, for a fixed time.

    python benchmarks/fuzz.py --minutes 10

Each case is a valid sample with a few random changes. Some repeat a piece until it is 100 kB long,
which a parser that is not linear cannot finish. A case must end in a result or a `UserError`,
within `--seconds` of CPU time and under the cap on memory. Those that do not are saved.
"""

import argparse
import gzip
import io
import json
import random
import resource
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xlsxwriter

from contrastive.cli.config.overrides import PATH_KEYS, for_hydra
from contrastive.data.embeddings import read_embeddings, write_embeddings
from contrastive.data.files import FileIndex, Unreadable
from contrastive.data.shards.tar_format import BadTar, read_members
from contrastive.data.sources.items import CellTable, TableItems
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.lists import parse_list
from contrastive.data.tables.quantities import as_numbers, as_seconds, as_times
from contrastive.data.tables.reader import COLUMN_ROLES, TableReader
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import IMAGE_NAME
from contrastive.modalities.series.series import read_series
from contrastive.modalities.series.source import SeriesItems
from contrastive.modality import modalities
from contrastive.runs.run_folder import read_rows

Target = Callable[[bytes, random.Random, Path], None]

LONG = 100_000
PIECES = [
    *(mark.encode() for mark in "\"'\\,;|\t\n\r []{}():=$.-+#~/\0eE019a_é猫\ufeff\u2028²٣"),
    *(
        b"::",
        b'""',
        b"...",
        b"${",
        b"\\ud83d",
        b"null",
        b"nan",
        b"1e999",
        b".png",
        b"\xff",
        b"\x81",
    ),
]
CELLS = [
    *(b"[0.5, 1.25e-3]", b"['a b' 'c d']", b"[101, 102, ..., 124, None]", b"0.5 1.25", b"007"),
    *(b"[np.float32(0.5), array([1., 2.], dtype=float32)]", b'[["a"], {"path": "a.png"}]'),
    *(b"x/a.png#0", b"~/a.wav", b"3.0E+00", b"#DIV/0!", b"What is it?", b"(1, 2)", b"2024-01-02"),
    *(b"1.234,5", b"$1,234.50", b"3 Jan 2024 10:15", b"01/02/24 1:05 PM", b"train"),
    *(b"[0,49; 0,58]", b"('a',)", b"p10,p4", b"(1 234,5 kg)", b"1.200", b"7.0", b"1.2E+15"),
    *(b"2023.01.13 10:00:00 +0200", b"Fri, 13 Jan 2023 06:00:00 GMT", b"-1 days +23:59:59.5"),
]
DELIMITED = [
    b'Notes, 2024\n\nq,k,split\n1,"a ""b""\nc",train\n2,d,test\n',
    b'q\tk\n"a\t1\nb"\t2\n',
    b'q ; k\n"a" ; 0,5\n',
    b"# a graph\n1::2::5\n1::3::4\n",
    b"a.jpg#0\ta dog , wet\na.jpg#1\ta cat\n",
    b'# q k\n 1.5  "a b"\n2\t3\n',
    b"Made by;me\n\nq;k\n-;kg\n1;1.200\n2;6,5\nTotal;1.206,5\n```\n",
    b"|a note\n25, a, b.\n38, ?, c.\n",
    "q,k\né,猫\n".encode("utf-16"),
]
JSON = [
    json.dumps(value).encode()
    for value in (
        [{"q": "a🙂", "k": [1, 2.5]}, {"q": None}],
        {"q": ["a", "b"], "k": [[1], [2]]},
        {"images": [{"id": 1, "file_name": "a"}], "annotations": [{"image_id": 1, "caption": "b"}]},
        {"images": [{"filename": "a", "sentences": [{"raw": "b"}]}]},
        {"data": [{"paragraphs": [{"context": "a", "qas": [{"question": "b", "answers": []}]}]}]},
    )
] + [b'{"q": "a", "k": 1}\n{"q": "b", "k": {"c": []}}\n', b'["a", 1]\n["b", 2]\n']
SERIES = {
    "a.ts": b"@problemName a\n@classLabel true x y\n@data\n1,2,?:3,4,5:x\n6,7:8,9:y\n",
    "a_TRAIN.tsv": b"1\t0.5\t1.5\t2\n2\t3\t4\tNaN\n",
    "steps.csv": b"time,x,label\n0,1.5,a\n1,2,a\n2,,b\n4,3,b\n5,1e3,b\n",
}
VALUES = [b"what is ${var}", b"[no,'a,b',007]", b'"a\\" b",c', b"~/x", b"[{_target_:a.B}]"]


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


def table(ending: str) -> Target:
    def read(data: bytes, rng: random.Random, folder: Path) -> None:
        if rng.random() < 0.05:
            data = rng.choice([bytes, lambda packed: changed(packed, rng)])(gzip.compress(data))
        (path := folder / f"table{ending}").write_bytes(data)
        wanted = rng.choice([["q", "k"], ["0", "1"], ["0"], []])
        encoding = rng.choice([None, None, None, "latin1", "utf-16"])
        sheet = read_sheet(path, wanted, encoding, rng.random() < 0.5, ["split"])
        for heading in [*map(sheet.find, wanted), *sheet.headings[:5]]:
            assert heading is None or len(sheet.cells(heading)) == len(sheet.places)

    return read


def workbook(data: bytes, rng: random.Random, folder: Path) -> None:
    """Cells of a sheet. Its library reads the file, and the search for the table is ours."""
    with xlsxwriter.Workbook(path := folder / "table.xlsx", {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for row, line in enumerate(text_of(data).split("\n")[:200], rng.randint(0, 2)):
            sheet.write_row(row, 1, line.replace(";", ",").split(",")[:200])
        if rng.random() < 0.3:
            sheet.merge_range(rng.randint(0, 3), column := rng.randint(0, 3), 4, column, "")
    if rng.random() < 0.1:
        path.write_bytes(changed(path.read_bytes(), rng))
    found = read_sheet(path, rng.choice([["q", "k"], ["0", "1"], []]))
    assert all(len(found.cells(heading)) == len(found.places) for heading in found.headings[:5])


def quantities(data: bytes, rng: random.Random, folder: Path) -> None:
    column = [text_of(data), *(text_of(rng.choice([data, *CELLS])) for _ in range(2))]
    mark = rng.choice([None, ".", ",", "either"])
    for parse in (partial(as_numbers, column, mark), partial(as_times, column, mark)):
        with suppress(BadCell):
            assert len(parse()) == len(column)
    with suppress(BadCell):
        assert len(as_seconds(column)) == len(column)


def series(name: str) -> Target:
    def read(data: bytes, rng: random.Random, folder: Path) -> None:
        (home := folder / Path(name).stem).mkdir(exist_ok=True)
        (path := home / name).write_bytes(data)
        if name.endswith(".csv"):
            with suppress(Unreadable):
                read_series(path)
            SeriesItems(path, window=2, columns={"time": rng.choice(["time", None])})
        else:
            SeriesItems(path)

    return read


def embeddings(data: bytes, rng: random.Random, folder: Path) -> None:
    (path := folder / "features.npz").write_bytes(data)
    read_embeddings(path).name(0)


def metrics(data: bytes, rng: random.Random, folder: Path) -> None:
    (path := folder / "metrics.csv").write_bytes(data)
    read_rows(path)


def cells(data: bytes, rng: random.Random, folder: Path) -> None:
    try:
        parse_list(text_of(data))
    except ValueError as error:
        assert str(error).startswith(("holds", "has", "parts")), error


def kinds(data: bytes, rng: random.Random, folder: Path) -> None:
    """A few such cells as a column of items, whose kind is inferred or set."""
    column = [text_of(data)] * 3 + [text_of(rng.choice(CELLS))]
    kind = rng.choice(["auto"] * 3 + [one.name for one in modalities()])
    columns = {"a": column} | ({"b": column[::-1]} if rng.random() < 0.2 else {})
    table = TableReader("cells", {"input": columns})
    table.root = folder
    items = TableItems(table, kind=kind).column
    list(items.modality.warnings(items, torch.ones(len(items)), "data.kind"))


def roles(data: bytes, rng: random.Random, folder: Path) -> None:
    """The same as labels, times and so on, and as the names of files."""
    column = [text_of(data), text_of(rng.choice([data, *CELLS]))]
    CellTable(TableReader("cells", {rng.choice(COLUMN_ROLES): {"a": column}}))
    FileIndex(folder, rng.random() < 0.5, IMAGE_NAME).find_all(column)


def tar(data: bytes, rng: random.Random, folder: Path) -> None:
    signed = bytearray(data)
    for start in range(0, len(data) - 511, 512):  # or the checksum would stop nearly every change
        if signed[start + 257 : start + 262] == b"ustar":
            total = sum(signed[start : start + 148]) + 256 + sum(signed[start + 156 : start + 512])
            signed[start + 148 : start + 156] = b"%06o\0 " % total
    (path := folder / "shard.tar").write_bytes(signed)
    with path.open("rb") as file, suppress(BadTar):
        list(read_members(file))


def overrides(data: bytes, rng: random.Random, folder: Path) -> None:
    keys = [*sorted(PATH_KEYS)[:4], "query", "data.columns.label", "classes", "logger", "seed"]
    value = text_of(data).replace("\0", "")  # which no command line can hold
    assert for_hydra([f"{rng.choice(keys)}={value}"], sweeping=rng.random() < 0.5)


def archive(form: int) -> bytes:
    file = io.BytesIO()
    members = {"é" * 60 + ".txt": b"a dog", "0.json": b'{"a": [1]}', "0.cls": b"3"}
    with tarfile.open(fileobj=file, mode="w", format=form) as shard:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
    return file.getvalue()[:5120]


def features() -> bytes:
    file = io.BytesIO()
    write_embeddings(file, {"embeddings": np.ones((2, 2)), "paths": np.array(["a", "b"])})
    return file.getvalue()


TARGETS: dict[str, tuple[Target, list[bytes]]] = {
    "delimited": (table(".csv"), DELIMITED),
    "json": (table(".json"), JSON),
    "workbook": (workbook, DELIMITED),
    "cells": (cells, CELLS),
    "quantities": (quantities, CELLS),
    **{name: (series(name), [sample]) for name, sample in SERIES.items()},
    "embeddings": (embeddings, [features()]),
    "metrics": (metrics, [b"step,loss,time\n0,1.5,\n1,nan,2\n"]),
    "kinds": (kinds, CELLS),
    "roles": (roles, CELLS),
    "tar": (tar, [archive(tarfile.PAX_FORMAT), archive(tarfile.GNU_FORMAT)]),
    "overrides": (overrides, VALUES),
}


def changed(sample: bytes, rng: random.Random) -> bytes:
    data = bytearray(sample)
    for _ in range(rng.randint(1, 4)):
        at, piece, roll = rng.randint(0, len(data)), rng.choice(PIECES), rng.random()
        span = slice(at, at + rng.randint(1, 8))
        if roll < 0.3:
            data[at:at] = piece
        elif roll < 0.6:
            data[at : at + len(piece)] = piece
        elif roll < 0.75:
            del data[span]
        elif roll < 0.8:
            del data[at:]
        else:
            piece = rng.choice([piece, bytes(data[span]) or piece])
            data[at:at] = piece * (LONG // len(piece) if roll > 0.98 else rng.randint(2, 60))
    return bytes(data)


def give_up(*_: object) -> None:
    raise TooSlow


class TooSlow(BaseException):
    """Not an `Exception`, which a parser might catch."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=5, help="of CPU time for one case")
    parser.add_argument("--memory", type=int, default=1024, help="MB, beyond the imports'")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    options = parser.parse_args()
    imported = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (imported + (options.memory << 20),) * 2)
    signal.signal(signal.SIGPROF, give_up)
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    counts, refused, spent, slowest = Counter(), Counter(), Counter(), Counter()
    failures: dict[tuple[str, str], Path] = {}
    end = time.monotonic() + 60 * options.minutes
    while time.monotonic() < end:
        name = min(options.only, key=spent.__getitem__)
        target, samples = TARGETS[name]
        rng = random.Random(f"{options.seed} {name} {counts[name]}")
        data, start = changed(rng.choice(samples), rng), time.perf_counter()
        try:
            signal.setitimer(signal.ITIMER_PROF, options.seconds)
            target(data, rng, folder)
        except UserError:
            refused[name] += 1
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            frames = traceback.extract_tb(error.__traceback__)
            if (place := (name, f"{type(error).__name__} {frames[-2:]}")) not in failures:
                failures[place] = folder / f"{name}-{counts[name]}"
                failures[place].write_bytes(data)
                print(f"{failures[place]}: {data[:80]!r}\n{traceback.format_exc(-3)[-1500:]}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        counts[name] += 1
        spent[name] += (took := time.perf_counter() - start)
        slowest[name] = max(slowest[name], took)
    for name, count in counts.items():
        print(f"{name}: {count:,} cases, {refused[name]:,} refused, slowest {slowest[name]:.2f} s")
    print(f"{len(failures)} kinds of failure")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
