"""Time and peak memory of one epoch at 224 px on 2,000 and on 20,000 JPEG files, from a cold start.

python benchmarks/photos.py

The network is tiny, so that the data's path is what is measured. It needs 8 GB of disk.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import UNWATCHED, in_new_process, print_table, train, write_photo

COUNTS, DISTINCT = (2_000, 20_000), 20
SETTINGS = [
    "data.image_size=224",
    "encoder=plain_cnn",
    "encoder.channels=[8,8]",
    "encoder.strides=[8,4]",
    "batch_size=64",
]


def main() -> None:
    rows = []
    with TemporaryDirectory() as scratch:
        originals = [Path(scratch, f"{number}.jpg") for number in range(DISTINCT)]
        for number, path in enumerate(originals):
            write_photo(path, *((1024, 768) if number % 4 else (768, 1024)), number)
        for count in COUNTS:
            (folder := Path(scratch, f"photos{count}")).mkdir()
            for number in range(count):
                os.link(originals[number % DISTINCT], folder / f"{number}.jpg")
            data = "data=folder", f"data.root={folder}", f"data.cache_dir={scratch}/cache"
            run = in_new_process(train, *data, *SETTINGS, *UNWATCHED, "epochs=1")
            seconds, peak = run["wall_seconds"], run["peak_megabytes"]
            rows.append([f"{count:,}", f"{seconds:.0f} s", f"{peak:,.0f} MB"])
    print_table(["Files", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
