"""Shards: reading speed beside `webdataset`, and memory and start-up time as they grow.

python benchmarks/shards.py speed [WORKERS]   # 2 by default
python benchmarks/shards.py scale [FOLDER]    # FOLDER keeps the 3 GB of shards and their index
"""

import io
import os
import sys
import tarfile
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import torch
import webdataset
from measuring import in_new_process, peak_megabytes, print_table, race, write_photo
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import functional

import contrastive
from contrastive.runtime.allocator import tune_allocator

BATCH, ROUNDS = 64, 3
DISTINCT_PHOTOS, PER_SHARD = 16, 10_000
COUNTS = 100_000, 1_000_000
PHOTOS = [  # width, height, data.image_size, samples
    (32, 32, 32, 4096),
    (256, 256, 224, 1024),  # as img2dataset writes them
    (500, 375, 224, 768),  # ImageNet's usual size
    (500, 375, 96, 768),
]


def speed(folder: Path, workers: int) -> None:
    rows = []
    for number, (width, height, size, count) in enumerate(PHOTOS):
        root = folder / str(number)
        kilobytes = write_photos(root, width, height, count) / 1000
        tar, parquet = (loaded(root / form, size, workers) for form in ("tar", "parquet"))
        side = tar.train_set[[0]].items.pixels.shape[-1]
        readers = {
            "Tar": partial(our_epoch, tar),
            "Parquet": partial(our_epoch, parquet),
            "Pillow": partial(their_epoch, root, workers, partial(by_pillow, side)),
            "torch": partial(their_epoch, root, workers, partial(by_torch, side)),
        }
        rates = [count / seconds for seconds in race(readers, ROUNDS).values()]
        photos = f"{width} x {height}, {kilobytes:.0f} KB", f"{side} px"
        rows.append([*photos, *(f"{rate:,.0f}" for rate in (*rates[:2], max(rates[2:])))])
    print_table(["Photos", "Batched at", "Tar", "Parquet", "webdataset"], rows)


def loaded(root: Path, size: int, workers: int) -> Any:
    options = {"workers": workers, "cache": "none", "cache_dir": root / ".cache"}
    module = contrastive.ImageDataModule(root, size, BATCH, test_fraction=0, **options)
    with redirect_stdout(io.StringIO()):
        module.setup()
    return module


def our_epoch(module: Any) -> None:
    """Like theirs, it starts its workers, and reads nothing ahead for the next epoch."""
    batches = list(islice(module.order.batches(0, rank=0), module.order.per_epoch))
    deque(module.fetch(module.train_set, batches), maxlen=0)


def their_epoch(root: Path, workers: int, transform: Callable[[Any], Any]) -> None:
    shards = sorted(map(str, root.glob("tar/*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=100).shuffle(1000).decode("pil")
    batches = samples.to_tuple("jpg", "cls").map_tuple(transform, int).batched(BATCH)
    deque(DataLoader(batches, batch_size=None, num_workers=workers), maxlen=0)


def by_pillow(side: int, image: Image.Image) -> torch.Tensor:
    return functional.pil_to_tensor(functional.resize(image, [side, side]))


def by_torch(side: int, image: Image.Image) -> torch.Tensor:
    return functional.resize(functional.pil_to_tensor(image), [side, side])


def write_photos(root: Path, width: int, height: int, count: int) -> float:
    """Four shards in each format. Returns a photo's mean size."""
    import pyarrow.parquet

    (root / "tar").mkdir(parents=True)
    (root / "parquet").mkdir()
    photos = []
    for seed in range(DISTINCT_PHOTOS):
        write_photo(root / "photo.jpg", max(width, 64), max(height, 64), seed)
        if width < 64:
            Image.open(root / "photo.jpg").resize((width, height)).save(root / "photo.jpg")
        photos.append((root / "photo.jpg").read_bytes())
    for shard in range(4):
        rows = [  # what follows a JPEG's end is ignored, but keeps Parquet from merging equals
            {"__key__": f"{n:07}", "jpg": photos[n % len(photos)] + n.to_bytes(4), "cls": n % 10}
            for n in range(shard, count, 4)
        ]
        with webdataset.TarWriter(str(root / f"tar/{shard}.tar")) as writer:
            deque(map(writer.write, rows), maxlen=0)
        table = pyarrow.Table.from_pylist(rows)
        pyarrow.parquet.write_table(table, root / f"parquet/{shard}.parquet", row_group_size=100)
    return sum(map(len, photos)) / len(photos)


def scale(folder: Path) -> None:
    for shard in range(COUNTS[1] // PER_SHARD):
        if not (path := folder / f"{shard:03}.tar").exists():
            write_tiny(path, shard)
    roots, rows = [folder / f"{{000..{n // PER_SHARD - 1:03}}}.tar" for n in COUNTS], []
    for kind in ("images", "pairs"):
        starts = [[in_new_process(start, kind, root) for _ in range(2)] for root in roots]
        for which, small, large in zip(("first", "second"), *starts, strict=True):
            if (kind, which) != ("pairs", "first"):
                cells = (f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in (small, large))
                growth = 1e6 * (large[1] - small[1]) / (COUNTS[1] - COUNTS[0])
                rows.append([f"{kind.title()}, {which} start", *cells, f"{growth:.0f} bytes"])
    print_table(["Start", *(f"{n:,} samples" for n in COUNTS), "Growth for each sample"], rows)


def start(kind: str, root: Path) -> tuple[float, float]:
    """The CPU seconds to the first batch, and the peak memory after a hundred more."""
    tune_allocator()  # as the command does
    options = {
        "batch_size": BATCH,
        "workers": 0,
        "cache": "none",
        "cache_dir": root.parent / ".cache",
    }
    module: Any = (
        contrastive.ImageDataModule(root, image_size=4, **options)
        if kind == "images"
        else contrastive.PairDataModule(root, query="image", key="txt", image_size=4, **options)
    )
    began = process_time()
    with Path(os.devnull).open("w") as void, redirect_stdout(void):
        module.setup()
    module.data.record()
    batches = iter(module.train_dataloader())
    next(batches)
    seconds = process_time() - began
    deque(islice(batches, 100), maxlen=0)
    return seconds, peak_megabytes()


def write_tiny(path: Path, shard: int) -> None:
    """Distinct 4 x 4 images with captions and 1,000 classes."""
    with path.open("wb") as file:
        for row, headers in enumerate(tiny_headers()):
            n = shard * PER_SHARD + row
            contents = b"%03d" % (n % 1000), b"P6 4 4 255 " + n.to_bytes(48), b"photo %9d" % n
            for header, content in zip(headers, contents, strict=True):
                file.write(header + content.ljust(512, b"\0"))
        file.write(bytes(1024))


@cache
def tiny_headers() -> list[list[bytes]]:
    """All shards share them, as `tarfile` would take minutes over three million."""

    def header(name: str, size: int) -> bytes:
        member = tarfile.TarInfo(name)
        member.size = size
        return member.tobuf()

    sizes = {"cls": 3, "ppm": 59, "txt": 15}
    return [[header(f"{n:09}.{e}", size) for e, size in sizes.items()] for n in range(PER_SHARD)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["speed", *workers]:
                speed(Path(scratch), int(workers[0]) if workers else 2)
            case ["scale", *folder]:
                Path(place := folder[0] if folder else scratch).mkdir(parents=True, exist_ok=True)
                scale(Path(place))
            case _:
                sys.exit(__doc__)
