"""A small labelled table of each kind, with something to learn, and tiny runs on them."""

import csv

import numpy as np
from PIL import Image

from contrastive.cli.main import main
from tests.runs import small_noise
from tests.tiny_models import tiny_model

QUIET = ["trainer.accelerator=cpu", "logger=none", "monitor.pictures=false"]
SMALL = [*QUIET, "batch_size=8", "epochs=2", "trainer.precision=32-true"]
COLOURS, ANIMALS = ["red", "green", "blue"], ["cat", "dog", "bird", "mat"]
KINDS = ("image", "text", "vector", "row")


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def write_loans(folder, count=120):
    random, rows = np.random.default_rng(0), []
    for n in range(count):
        income = "" if n % 9 == 0 else round(random.normal(30_000 + 20_000 * (n % 2), 5_000))
        row = {"age": random.integers(20, 70), "income": income}
        rows.append(row | {"region": ["north", "south", ""][n % 3], "repaid": ["no", "yes"][n % 2]})
    return write_csv(folder / "loans.csv", rows)


def write_genes(folder):
    """Each family repeats its own motif, between random bases."""
    random, rows = np.random.default_rng(0), []
    for n in range(90):
        noise = ["".join(random.choice(list("ACGT"), random.integers(2, 6))) for _ in range(4)]
        sequence = ["ACGTTGCA", "GGATCCTA", "TTAGGCAT"][n % 3].join(noise)
        rows.append({"sequence": sequence, "family": f"f{n % 3}", "organism": f"o{n % 6}"})
    return write_csv(folder / "genes.csv", rows)


def everything(folder):
    """60 rows of 20 patients. Each of image, text, vector and [a,b,c] tells the label."""
    random, rows = np.random.default_rng(0), []
    for n in range(60):
        label = n // 3 % 3
        pixels = random.integers(0, 100, (8, 8, 3), dtype=np.uint8)
        pixels[..., label] += 150
        Image.fromarray(pixels).save(folder / f"{n}.png")
        vector = (random.normal(size=4) + 6 * np.eye(4)[label]).round(2)
        words = [COLOURS[label], *(ANIMALS[n // 4**place % 4] for place in range(3))]
        rows.append(
            {"name": f"r{n}", "image": f"{n}.png", "text": " ".join(words)}
            | {"vector": vector.tolist(), "a": vector[0], "b": vector[1] if n % 7 else ""}
            | {"c": COLOURS[label], "colour": COLOURS[label], "patient": f"p{n // 3}", "day": n}
        )
    tiny_model("bert", folder)
    return write_csv(folder / "all.csv", rows)


def overrides(table, kind):
    own = {
        "image": ["encoder.channels=[4,8]", "encoder.strides=[2,2]", "data.image_size=8"],
        "text": [f"encoder.name={table.parent / 'bert'}"],
        "vector": ["encoder.hidden=[8]"],
        "row": ["encoder.hidden=[8]", "encoder.width=8"],
    }
    column = "[a,b,c]" if kind == "row" else kind
    return ["data=table", f"data.root={table}", f"data.input={column}", *own[kind]]


def train(run, *words):
    return main(["train", *SMALL, *small_noise(words, 8), *words, f"run_dir={run}"])
