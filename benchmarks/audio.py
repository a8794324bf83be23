"""The default recipe for sounds, beside its baselines.

python benchmarks/audio.py DIR   # `recordings` of the Free Spoken Digit Dataset

Further arguments are overrides. Times are CPU seconds, so run it on one thread.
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
from measuring import PROBES, UNWATCHED, print_table, train_in
from scipy.signal import resample_poly
from torch.nn.functional import cosine_similarity

from contrastive import load_encoder

AUDIO_SEEDS = range(2)
TEST_SPEAKERS = ("theo", "yweweler")
FORMATS = (("wav", "PCM_16"), ("wav", "FLOAT"), ("flac", "PCM_16"))


def scores(run: dict[str, Any], key: str) -> list[float]:
    """The raw values, the untrained encoder and the trained one."""
    return [100 * own[key] for own in (run["baselines"]["raw"], run["baselines"]["untrained"], run)]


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
        start, words = time.process_time(), [*words, *UNWATCHED, *overrides]
        runs = [train_in(Path(name, str(seed)), *words, f"seed={seed}") for seed in AUDIO_SEEDS]
        seconds = (time.process_time() - start) / len(runs)
        least, others = formats(load_encoder(Path(name, "0")), files[::50], Path(name))
    results = np.array([[scores(run, key) for key in PROBES.values()] for run in runs]).T
    spectrogram, untrained, trained = results  # each (probes, seeds)
    rows = {"Log-mel spectrogram": spectrogram[:, :1], "Untrained": untrained, "Trained": trained}
    print_table(
        ["Test accuracy, %", *PROBES],
        ([k, *(", ".join(f"{x:.1f}" for x in seeds) for seeds in row)] for k, row in rows.items()),
    )
    figures = {
        "CPU time of a run": f"{seconds:.0f} s",
        "Least cosine of a clip and its copy": f"{least:.4f}",
        "Mean cosine of two different clips": f"{others:.2f}",
    }
    print_table(["Trained encoder", "Result"], figures.items())


@torch.no_grad()
def formats(encoder: Any, files: list[Path], folder: Path) -> tuple[float, float]:
    """How alike a clip's vectors are in three formats at two rates, each encoded alone."""
    vectors, cosines = encoder(files), []
    for file, vector in zip(files, vectors, strict=True):
        samples, own = soundfile.read(file)
        for rate in (own, 44_100):
            for ending, subtype in FORMATS:
                path = folder / f"copy.{ending}"
                soundfile.write(path, resample_poly(samples / 1.25, rate, own), rate, subtype)
                cosines.append(cosine_similarity(encoder([path]), vector[None]).item())
    return min(cosines), cosine_similarity(vectors, vectors.roll(7, 0)).mean().item()


if __name__ == "__main__":
    audio(Path(sys.argv[1]), *sys.argv[2:])
