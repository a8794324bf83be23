"""Peak memory of a whole run at batch 256, and at batch 8,192 with and without gradient caching.

python benchmarks/caching.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import UNWATCHED, in_new_process, print_table, train

CASES = {
    "256": ["batch_size=256"],
    "8,192 with `micro_batch_size=256`": ["batch_size=8192", "micro_batch_size=256"],
    "8,192 at once": ["batch_size=8192"],
}


def main() -> None:
    with TemporaryDirectory() as folder:
        file = Path(folder, "images.npz")  # without labels, so that no probe sets the peak
        np.savez(
            file, images=np.random.default_rng(0).integers(0, 256, (8192, 32, 32, 3), np.uint8)
        )
        common = "data=npz", f"data.root={file}", "trainer.max_steps=2", *UNWATCHED
        common += ("encoder=plain_cnn",)
        peaks = {
            name: in_new_process(train, *common, *case)["peak_megabytes"]
            for name, case in CASES.items()
        }
    print_table(
        ["Batch", "Peak memory", "Against 256"],
        ([name, f"{peak:,.0f} MB", f"{peak / peaks['256']:.2f}x"] for name, peak in peaks.items()),
    )


if __name__ == "__main__":
    main()
