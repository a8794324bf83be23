"""Peak memory of a whole run at batch 256, and at batch 8,192 with and without gradient caching.

python benchmarks/caching.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import UNWATCHED, in_new_process, train

CASES = ("batch_size=256", "batch_size=8192 micro_batch_size=256", "batch_size=8192")


def main() -> None:
    with TemporaryDirectory() as folder:
        file = Path(folder, "images.npz")  # without labels, so that no probe sets the peak
        np.savez(
            file, images=np.random.default_rng(0).integers(0, 256, (8192, 32, 32, 3), np.uint8)
        )
        common = "data=npz", f"data.root={file}", "trainer.max_steps=2", *UNWATCHED
        peaks = [in_new_process(train, *common, *case.split())["peak_megabytes"] for case in CASES]
    for case, peak in zip(CASES, peaks, strict=True):
        print(f"{case:38} {peak:6,.0f} MB  {peak / peaks[0]:.2f}x")


if __name__ == "__main__":
    main()
