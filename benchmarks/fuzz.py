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
from pathlib import Path

import torch

from contrastive.cli.config.overrides import PATH_KEYS, for_hydra
from contrastive.data.files import FileIndex
from contrastive.data.shards.tar_format import BadTar, read_members
from contrastive.data.sources.items import CellTable, TableItems
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.lists import parse_list
from contrastive.data.tables.reader import COLUMN_ROLES, TableReader
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import IMAGE_NAME
from contrastive.modality import modalities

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
]
DELIMITED = [
    b'Notes, 2024\n\nq,k,split\n1,"a ""b""\nc",train\n2,d,test\n',
    b'q\tk\n"a\t1\nb"\t2\n',
    b'q ; k\n"a" ; 0,5\n',
    b"# a graph\n1::2::5\n1::3::4\n",
    b"a.jpg#0\ta dog , wet\na.jpg#1\ta cat\n",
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


def cells(data: bytes, rng: random.Random, folder: Path) -> None:
    try:
        parse_list(text_of(data))
    except ValueError as error:
        assert str(error).startswith(("holds", "parts")), error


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


TARGETS: dict[str, tuple[Target, list[bytes]]] = {
    "delimited": (table(".csv"), DELIMITED),
    "json": (table(".json"), JSON),
    "cells": (cells, CELLS),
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
