"""Random items of every kind, with their near-copies, written as each source reads them."""

import io
import json
from dataclasses import dataclass, replace

import numpy as np
import soundfile
from PIL import Image

from contrastive.data import (
    Folder,
    ImageTable,
    Npz,
    SeriesItems,
    Shards,
    TableItems,
    TorchDataset,
    load_data,
)
from tests.kinds.tables import write_csv
from tests.shards.writing import write_tar

KINDS = ("image", "audio", "text", "vector", "series", "row", "ids", "id")
NEAR = ("image", "audio", "text", "vector", "series")  # the kinds that have near-copies
TABLES = [(kind, "table") for kind in KINDS]
GROUPED = [*TABLES, ("image", "csv"), ("image", "shards"), ("text", "shards"), ("series", "npz")]
GIVEN = [*GROUPED, ("image", "folder"), ("audio", "folder"), ("image", "dataset")]
SOURCES = [*GIVEN, ("image", "npz")]


@dataclass(frozen=True)
class Row:
    item: int  # rows with one number hold copies
    label: int
    split: str = "train"
    is_near: bool = False  # whether it was saved again, in another way
    patient: int | None = None


def coin_tosses(count, seed=0):
    labels = np.random.default_rng(seed).integers(2, size=count).tolist()
    return [Row(item, label) for item, label in enumerate(labels)]


def with_copies(rows, **changes):
    return [*rows, *(replace(row, **changes) for row in rows)]


def picture(row):
    coarse = np.random.default_rng(row.item).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    image, file = Image.fromarray(coarse).resize((32, 32)), io.BytesIO()
    if row.is_near:
        image.resize((24, 24)).save(file, "JPEG")
    else:
        image.save(file, "PNG")
    return file.getvalue()


def pixels(row):
    return np.asarray(Image.open(io.BytesIO(picture(row))).resize((32, 32)))


def sound(row):
    """Eight notes. The near-copy is softer, at twice the rate."""
    rate, pitches = 8000 * (1 + row.is_near), np.random.default_rng(row.item).uniform(200, 3000, 8)
    time, file = np.arange(rate // 25) / rate, io.BytesIO()
    notes = np.sin(2 * np.pi * pitches[:, None] * time) * np.sin(25 * np.pi * time)
    soundfile.write(file, notes.ravel() * (0.3 if row.is_near else 0.5), rate, format="WAV")
    return file.getvalue()


def cell(kind, row):
    random = np.random.default_rng(row.item)
    numbers = random.normal(size=24).round(2 if row.is_near else 5).tolist()
    words = [f"w{number}" for number in random.integers(10**6, size=4)]
    text = f"{', '.join(words).upper()}!" if row.is_near else " ".join(words)
    cells = {"text": text, "vector": numbers, "series": numbers, "ids": words, "id": words[0]}
    if kind == "row":
        return dict(zip("abc", numbers, strict=False))
    return {"item": cells[kind]}


def source(root, kind, form, rows, **options):
    """The `rows` in this order, but that a folder, shards and Datasets sort them by split."""
    root.mkdir(parents=True, exist_ok=True)
    facts = [
        {"label": "ab"[row.label], "split": row.split}
        | ({} if row.patient is None else {"patient_id": f"p{row.patient}"})
        for row in rows
    ]
    if form == "npz" and kind == "image":
        labels = [row.label for row in rows]
        np.savez(root / "a.npz", images=np.stack(list(map(pixels, rows))), labels=labels)
        return Npz(root / "a.npz"), rows
    if form == "npz":
        arrays = {name: [fact[name] for fact in facts] for name in facts[0]}
        np.savez(root / "a.npz", x=[[cell(kind, row)["item"]] for row in rows], **arrays)
        return SeriesItems(root / "a.npz", **options), rows
    if form == "dataset":
        train, test = ([r for r in rows if r.split == split] for split in ("train", "test"))
        parts = [[(pixels(row), row.label) for row in part] for part in (train, test)]
        return TorchDataset(parts[0], test=parts[1] or None), train + test
    if form == "shards":
        members = [
            {"jpg": picture(r)} if kind == "image" else {"txt": cell(kind, r)["item"]} for r in rows
        ]
        numbered = enumerate(zip(members, facts, strict=True))
        write_tar(root / "0.tar", ({"__key__": f"{n:04}", "json": f} | m for n, (m, f) in numbered))
        columns = {"label": "json.label", "split": "json.split"} | options.get("columns", {})
        if kind == "image":
            return Shards(root, columns=columns), rows
        return TableItems(root, "txt", kind, columns=columns), rows
    cells = []
    for n, (row, fact) in enumerate(zip(rows, facts, strict=True)):
        if kind in ("image", "audio"):
            suffix = "wav" if kind == "audio" else "jpg" if row.is_near else "png"
            name = f"{row.split}/{fact['label']}/{n:04}.{suffix}"
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(picture(row) if kind == "image" else sound(row))
        cells.append(({"item": name} if kind in ("image", "audio") else cell(kind, row)) | fact)
    if form == "folder":
        folder = Folder(root)
        return folder, [rows[int(path[-8:-4])] for path in folder.paths]
    if form == "csv":
        columns = {"path": "item"} | options.get("columns", {})
        return ImageTable(write_csv(root / "a.csv", cells), columns=columns), rows
    (root / "a.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in cells))
    return TableItems(
        root / "a.jsonl", [*"abc"] if kind == "row" else "item", kind, **options
    ), rows


def load(root, kind, form, rows, columns=None, **options):
    """The data, and the `Row` of each of its table's rows."""
    table, rows = source(root, kind, form, rows, **({"columns": columns} if columns else {}))
    return load_data(table, image_size=16, **options), rows


def among(rows, split):
    return [rows[row] for row in split.rows.tolist()]


def memorised(rows, known, asked):
    """The accuracy of one who knows every copy and patient of `known`, and else has to guess."""
    answers = {}
    for row in among(rows, known):
        answers |= {("item", row.item): row.label, ("patient", row.patient): row.label}
    answers.pop(("patient", None), None)
    found = [
        answers.get(("item", row.item), answers.get(("patient", row.patient)))
        for row in among(rows, asked)
    ]
    truths = asked.labels.tolist()
    return np.mean([0.5 if a is None else a == b for a, b in zip(found, truths, strict=True)])
