"""The search for near-copies: how many planted ones it finds, and what else it joins.

python benchmarks/copies.py DIR [DIR ...]    # folders of images with classes
"""

import io
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import print_table
from PIL import Image, ImageEnhance, ImageOps

from contrastive.data import Folder
from contrastive.data.columns import Column
from contrastive.data.options import checked_options
from contrastive.modalities.image.column import image_column
from contrastive.modalities.image.decoding.decoders import ArrayDecoder

PLANTED = 200
CHANGES = {
    "Half size": lambda image: ImageOps.scale(image, 0.5),
    "3/4 size": lambda image: ImageOps.scale(image, 0.75),
    "Double size": lambda image: ImageOps.scale(image, 2),
    "Brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "Cropped": lambda image: ImageOps.crop(image, image.width // 16),
}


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


def main(*folders: str) -> None:
    rows = []
    for folder in folders:
        with redirect_stdout(io.StringIO()):
            column = loaded((table := Folder(folder)).column)
        pixels = column[torch.arange(len(column))].pixels.numpy()
        rows.append([Path(folder).name, *finds(pixels, table.labels)])
    print_table(["Data", "Images", *CHANGES, "Others joined", "Across classes"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
