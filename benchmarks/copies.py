"""The search for near-copies: what it finds, what else it joins, and what it costs.

python benchmarks/copies.py DIR [DIR ...]

Each DIR is a folder of images with classes. Costs are measured on the first, in CPU seconds. The
default run's are those of `STEPS` training steps, times all its steps, without any evaluation.
"""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from measuring import UNWATCHED, in_new_process, peak_megabytes, print_table, train
from PIL import Image, ImageEnhance, ImageOps
from pytorch_lightning import Callback, Trainer

from contrastive.data import Folder
from contrastive.data.columns import Column
from contrastive.data.options import checked_options
from contrastive.modalities.image.column import image_column
from contrastive.modalities.image.decoding.decoders import ArrayDecoder

PLANTED, WARM_UP, STEPS = 200, 3, 10
CHANGES = {
    "Half size": lambda image: ImageOps.scale(image, 0.5),
    "3/4 size": lambda image: ImageOps.scale(image, 0.75),
    "Double size": lambda image: ImageOps.scale(image, 2),
    "Brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "Cropped": lambda image: ImageOps.crop(image, image.width // 16),
}


class StepsTimed(BaseException):
    """Ends a run, with the estimate for all its steps."""


class Timer(Callback):
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == WARM_UP:
            self.start = time.process_time()
        if trainer.global_step == WARM_UP + STEPS:
            each = (time.process_time() - self.start) / STEPS
            raise StepsTimed(each * trainer.estimated_stepping_batches)


def loaded(column: Column) -> Column:
    return column.loaded(None, checked_options({"image_size": 64, "cache": "memory"}))


def column_of(pixels: np.ndarray) -> Column:
    return loaded(image_column(ArrayDecoder("the images", pixels)))


def saved_again(pixels: np.ndarray, change: Any) -> np.ndarray:
    """(3, H, W), changed, saved as a JPEG of quality 75, and read at its first size."""
    image = Image.fromarray(pixels.transpose(1, 2, 0))
    change(image).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file).resize(image.size)).transpose(2, 0, 1)


def finds(pixels: np.ndarray, labels: torch.Tensor) -> Iterator[str]:
    count = len(pixels)
    chosen = np.random.default_rng(0).permutation(count)[: PLANTED * len(CHANGES)]
    chosen = chosen.reshape(len(CHANGES), PLANTED)
    planted = [
        saved_again(pixels[number], change)
        for change, numbers in zip(CHANGES.values(), chosen, strict=True)
        for number in numbers
    ]
    column = column_of(np.concatenate([pixels, np.stack(planted)]))
    firsts = column.modality.copies(column)
    yield f"{count:,}"
    yield from map(str, (firsts[count:].view(chosen.shape) == firsts[chosen]).sum(1).tolist())
    yield str(int((firsts[:count] != torch.arange(count)).sum()))
    yield str(int((labels[firsts[:count]] != labels).sum()))


def cost(file: Path) -> tuple[float, float]:
    """CPU seconds and megabytes, beyond the images themselves."""
    pixels = np.load(file)
    (few := column_of(pixels[np.arange(100) // 2])).modality.copies(few)  # which imports SciPy
    column, before, times = column_of(pixels), peak_megabytes(), []
    for _ in range(3):
        start = time.process_time()
        column.modality.copies(column)
        times.append(time.process_time() - start)
    return min(times), peak_megabytes() - before


def default_run(folder: str) -> float:
    timer = f"+callbacks.timer._target_={__name__}.Timer"
    try:
        train("data=folder", f"data.root={folder}", "trainer.accelerator=cpu", timer, *UNWATCHED)
    except StepsTimed as timed:
        return float(timed.args[0])
    raise SystemExit(f"The default run on {folder} ended before {WARM_UP + STEPS} steps.")


def main(*folders: str) -> None:
    rows, costs = [], []
    for folder in folders:
        with redirect_stdout(io.StringIO()):
            column = loaded((table := Folder(folder)).column)
        pixels = column[torch.arange(len(column))].pixels.numpy()
        rows.append([Path(folder).name, *finds(pixels, table.labels)])
        for step in () if costs else (10, 1):
            with TemporaryDirectory() as scratch:
                np.save(file := Path(scratch, "images.npy"), pixels[::step])
                costs.append((len(pixels[::step]), *in_new_process(cost, file)))
    print_table(["Data", "Images", *CHANGES, "Others joined", "Across classes"], rows)
    whole = default_run(folders[0])
    print_table(
        ["Images searched", "CPU seconds", "Memory", "Of the default run's steps"],
        (
            [f"{count:,}", f"{seconds:.2f}", f"{megabytes:.0f} MB", share]
            for (count, seconds, megabytes), share in zip(
                costs, ["", f"{costs[-1][1] / whole:.3%} of {whole:,.0f} s"], strict=True
            )
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
