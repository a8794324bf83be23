"""Default runs on sounds, beside their baselines.

python benchmarks/audio.py DIR           # `recordings` of the Free Spoken Digit Dataset
python benchmarks/audio.py DIR MODEL     # from a published model, such as openai/whisper-tiny

Times are CPU seconds, so run it on one thread.
"""

import csv
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import PROBES, UNWATCHED, print_table, train_in

from contrastive import load_encoder

TEST_SPEAKERS = ("theo", "yweweler")


def write_table(root: Path, table: Path) -> None:
    with table.open("w", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow(["path", "label", "speaker", "split"])
        for file in sorted(root.resolve().glob("*.wav")):
            digit, speaker, _ = file.stem.split("_")
            writer.writerow([file, digit, speaker, "test" if speaker in TEST_SPEAKERS else "train"])


def main(root: str, model: str | None = None) -> None:
    with TemporaryDirectory() as folder:
        write_table(Path(root), table := Path(folder, "digits.csv"))
        words = ["data=table", f"data.root={table}", "data.input=path", *UNWATCHED]
        words += ["data.columns.group=speaker", *([f"model={model}"] if model else [])]
        start = time.process_time()
        run = train_in(Path(folder, "run"), *words)
        seconds, width = time.process_time() - start, load_encoder(Path(folder, "run")).width
    baselines, name = run["baselines"], f"`{Path(model).name}`" if model else "From scratch"
    rows = [
        (f"{name}, {'frozen' if model else 'untrained'}", baselines["untrained"], width, ""),
        (f"{name}, trained", run, width, f"{seconds:.0f} s"),
    ]
    if not model:
        rows.append(("Log-mel spectrogram, at one length", baselines["raw"], 2064, ""))
        rows.append(("MFCC statistics", baselines["mfcc"], 160, ""))
    print_table(
        ["Test accuracy, %", *PROBES, "Width", "Whole run"],
        (
            [title, *(f"{100 * scores[key]:.1f}" for key in PROBES.values()), *rest]
            for title, scores, *rest in rows
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
