"""Shards as the `webdataset` and `datasets` libraries write them."""

import io

import numpy as np
import webdataset
from PIL import Image

from tests.runs import noise_images

CLASSES = ["cat", "dog"]


def picture(number, form="JPEG"):
    """The bytes of a file that differs for each number, in size too."""
    file = io.BytesIO()
    pixels = noise_images(1, number, (10 + number % 3, 12, 3))[0]
    Image.fromarray(pixels).save(file, form)
    return file.getvalue()


def sample(number, **members):
    usual = {"jpg": picture(number), "cls": number % 2, "txt": f"a photo of thing {number}"}
    chosen = {name: value for name, value in (usual | members).items() if value is not None}
    return {"__key__": f"{number:05}", **chosen}


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, webdataset.TarWriter(file) as writer:
        for one in samples:
            writer.write(one)
    return path


def uneven_tars(root, sizes=(3, 14, 7), **members):
    for shard, (end, size) in enumerate(zip(np.cumsum(sizes).tolist(), sizes, strict=True)):
        write_tar(root / f"{shard:03}.tar", (sample(n, **members) for n in range(end - size, end)))
    return root


def write_hub(path, numbers, images=None, **columns):
    """A file as on the Hugging Face hub, with row groups of four."""
    import datasets

    images = images or [{"bytes": picture(n), "path": f"{n:05}.jpg"} for n in numbers]
    table = datasets.Dataset.from_dict(
        {"image": images, "label": [n % 2 for n in numbers], **columns}
    )
    table = table.cast_column("image", datasets.Image())
    table = table.cast_column("label", datasets.ClassLabel(names=CLASSES))
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path, batch_size=4)
    return path


def write_files(root, numbers):
    for number in numbers:
        file = root / CLASSES[number % 2] / f"{number:05}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture(number))
    return root
