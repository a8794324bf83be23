"""The default recipes for series and for sounds, beside their baselines.

python benchmarks/signals.py series DIR   # a folder of NAME/NAME_{TRAIN,TEST}.ts; needs aeon
python benchmarks/signals.py audio DIR    # `recordings` of the Free Spoken Digit Dataset

Further arguments are overrides, such as seed=1. `minirocket DIR` runs only that baseline.
"""

import csv
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import soundfile
import torch
from measuring import UNWATCHED, train, train_in
from scipy.signal import resample_poly
from torch.nn.functional import cosine_similarity

from contrastive import load_encoder
from contrastive.data import SeriesItems
from contrastive.evaluation import linear_probe

TEST_SPEAKERS = ("theo", "yweweler")
FORMATS = (("wav", "PCM_16"), ("wav", "FLOAT"), ("flac", "PCM_16"))


def scores(run: dict[str, Any], key: str) -> list[float]:
    """The raw values, the untrained encoder and the trained one."""
    return [100 * own[key] for own in (run["baselines"]["raw"], run["baselines"]["untrained"], run)]


def show(name: str, values: Any) -> None:
    print(f"{name:24}" + "".join(f"{value:8.1f}" for value in values), flush=True)


def series(root: Path, *overrides: str) -> None:
    print("raw, untrained, trained; CPU seconds")
    rows = []
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        start = time.process_time()
        run = train("data=series", f"data.root={folder}", *UNWATCHED, *overrides)
        rows.append([*scores(run, "linear_top1"), time.process_time() - start])
        show(folder.name, rows[-1])
    show("mean", np.mean(rows, 0))


def minirocket(root: Path) -> None:
    """It also checks that both programs read the same values and classes."""
    from aeon.datasets import load_from_ts_file
    from aeon.transformations.collection.convolution_based import MiniRocket
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    print("MiniRocket with its own ridge classifier, and with the linear probe")
    rows = []
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        files = (folder / f"{folder.name}_{split}.ts" for split in ("TRAIN", "TEST"))
        (x, y), (test_x, test_y) = (load_from_ts_file(str(file)) for file in files)
        ours, cases, count = SeriesItems(folder), [*x, *test_x], len(y)
        assert [ours.classes[label] for label in ours.labels] == [*y, *test_y]
        for own, theirs in zip(ours.column()[ours.numbers], cases, strict=True):
            np.testing.assert_array_equal(own.values, theirs.astype(np.float32))
        # MiniRocket takes one length, so shorter series are stretched to the longest.
        at = np.linspace(0, 1, max(case.shape[1] for case in x))
        equal = np.array([[np.interp(at, np.linspace(0, 1, len(c)), c) for c in s] for s in cases])
        features = MiniRocket(random_state=0).fit(equal[:count]).transform(equal)
        ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
        accuracy = ridge.fit(features[:count], y).score(features[count:], test_y)
        split = features[:count], ours.labels[:count], features[count:], ours.labels[count:]
        rows.append([100 * accuracy, 100 * linear_probe(*split)])
        show(folder.name, rows[-1])
    show("mean", np.mean(rows, 0))


def audio(root: Path, *overrides: str) -> None:
    files = sorted(root.resolve().glob("*.wav"))
    with TemporaryDirectory() as name:
        with (table := Path(name, "digits.csv")).open("w", newline="") as opened:
            writer = csv.writer(opened)
            writer.writerow(["path", "label", "speaker", "split"])
            for file in files:
                digit, speaker, _ = file.stem.split("_")
                split = "test" if speaker in TEST_SPEAKERS else "train"
                writer.writerow([file, digit, speaker, split])
        words = "data=table", f"data.root={table}", "data.input=path", "data.columns.group=speaker"
        start = time.process_time()
        run = train_in(Path(name, "run"), *words, *UNWATCHED, *overrides)
        print(f"raw, untrained, trained; {time.process_time() - start:.0f} CPU seconds")
        for key in ("linear_top1", "five_shot_top1", "knn_top1"):
            show(key, scores(run, key))
        formats(load_encoder(Path(name, "run")), files[::50], Path(name))


@torch.no_grad()
def formats(encoder: Any, files: list[Path], folder: Path) -> None:
    """How alike a clip's vectors are in three formats at two rates, each encoded alone."""
    vectors, cosines = encoder(files), []
    for file, vector in zip(files, vectors, strict=True):
        samples, own = soundfile.read(file)
        for rate in (own, 44_100):
            for ending, subtype in FORMATS:
                path = folder / f"copy.{ending}"
                soundfile.write(path, resample_poly(samples / 1.25, rate, own), rate, subtype)
                cosines.append(cosine_similarity(encoder([path]), vector[None]).item())
    others = cosine_similarity(vectors, vectors.roll(7, 0)).mean()
    print(f"least cosine with a copy {min(cosines):.4f}; mean with another clip {others:.2f}")


if __name__ == "__main__":
    work = {"series": series, "minirocket": minirocket, "audio": audio}[sys.argv[1]]
    work(Path(sys.argv[2]), *sys.argv[3:])
