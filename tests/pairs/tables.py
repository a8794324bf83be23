"""Small tables of pairs with something to learn, and tiny runs on them."""

import json

import numpy as np
from PIL import Image

from contrastive.cli.main import main

COLOURS, ANIMALS = ["red", "green", "blue"], ["cat", "dog", "bird"]
SMALL = ["trainer.accelerator=cpu", "logger=none", "monitor.pictures=false", "batch_size=16"]
SMALL += ["trainer.precision=32-true"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [
        f"data.root={path}",
        *(f"data.{r}={n}" for r, n in zip(("query", "key", "negatives"), rows[0], strict=False)),
    ]


def log_table(folder):
    """Four tastes. A user has 8 of the 10 films of their own."""
    random = np.random.default_rng(0)
    rows = [
        {"user": f"u{user}", "film": f"{user % 4}{film:02}"}
        for user in range(24)
        for film in random.permutation(10)[:8]
    ]
    return write_rows(folder / "log.jsonl", rows)


def vector_table(folder, count=200):
    """The key is a linear function of the query, of another width."""
    random = np.random.default_rng(0)
    x = random.normal(size=(count, 4))
    pairs = zip(x.tolist(), (x @ random.normal(size=(4, 6))).tolist(), strict=True)
    return write_rows(folder / "vectors.jsonl", [{"x": x, "y": y} for x, y in pairs])


def text_table(folder):
    rows = [
        {
            "q": f"{c} {a} {verb}",
            "a": f"the {a} {verb} far {c}",
            "hard": [f"a {c} mat"] * (a == "cat"),
        }
        for c in COLOURS
        for a in ANIMALS
        for verb in ("sits", "runs", "flies", "on")
    ]
    return write_rows(folder / "texts.jsonl", rows)


def caption_table(folder, extra=""):
    """Each of 30 noisy pictures has two captions, which name its colour."""
    random, rows = np.random.default_rng(0), []
    for number in range(30):
        pixels = random.integers(0, 100, (16, 20, 3), dtype=np.uint8)
        pixels[..., number % 3] += 150
        Image.fromarray(pixels).save(folder / f"{number}.png")
        colour = COLOURS[number % 3]
        rows += [{"image": f"{number}.png", "caption": f"{extra}{colour} {a}"} for a in ANIMALS[:2]]
    return write_rows(folder / "captions.jsonl", rows)


def arguments(run, *overrides):
    return ["train", "data=pairs", *SMALL, "epochs=2", *overrides, f"run_dir={run}"]


def train(run, *overrides):
    return main(arguments(run, *overrides))
