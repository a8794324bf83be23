"""Time and memory of reading, the probes, the report and `density`, at one size and ten times it.

python benchmarks/growth.py [CASE ...]

Each measurement has a new process and one thread. Time is the CPU's, without the imports. Memory is
the peak above what the libraries take, so it includes the input.
"""

import csv
import ctypes
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from measuring import QUIET, in_new_process, peak_megabytes, print_table
from PIL import Image
from scipy.io import wavfile
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

from contrastive.cli.main import main as command
from contrastive.data import Folder, SeriesItems, TableItems, load_data
from contrastive.data.sources.pairs import read_pairs
from contrastive.encoders import AudioEncoder, export_tower
from contrastive.evaluation.scores import FeatureSplits, score_features
from contrastive.modalities.audio.sound import read_sound
from contrastive.modalities.text.static import StaticEncoder
from contrastive.reports import figures
from contrastive.reports.report import write_report
from contrastive.runs.run_folder import RunFolder, write_rows

Work = Callable[[], object]

WIDTH, LATENT, COLUMNS = 512, 32, 14


def features(labels: torch.Tensor, width: int, noise: float) -> torch.Tensor:
    """Overlapping classes in a few dimensions, seen through a random ReLU layer."""
    torch.manual_seed(0)
    centres, layer = torch.randn(int(labels.max()) + 1, LATENT), torch.randn(LATENT, width)
    return ((centres[labels] + noise * torch.randn(len(labels), LATENT)) @ layer).relu_()


def probe(items: int, folder: Path) -> Work:
    """Ten classes, and a fifth as many test items."""
    validation, test = min(items // 10, 5_000), items // 5
    y, sizes = torch.arange(items + test) % 10, [items - validation, validation, test]
    splits = FeatureSplits.of(features(y, WIDTH, noise=2), y, sizes, refit=True)
    classes = list(map(str, range(10)))

    def work() -> None:
        scores, _ = score_features(splits, classes, torch.device("cpu"))
        RunFolder(folder).write_summary(scores)
        figures.confusion(scores["confusion"], classes)

    return work


def report(rows: int, folder: Path) -> Work:
    run = RunFolder(folder)
    run.write_summary({"status": "finished"})
    write_rows(run.metrics, [{"step": 0} | {f"measure/{i}": 0 for i in range(COLUMNS)}])
    values = ",".join(map(str, np.random.default_rng(0).random(COLUMNS)))
    with run.metrics.open("a") as file:
        file.writelines(f"{step},{values}\n" for step in range(1, rows))
    return partial(write_report, folder)


def density(rows: int, folder: Path) -> Work:
    """Rows of 2,048 floats."""
    np.save(folder / "x.npy", features(torch.arange(rows) % 10, 2048, 1).numpy())
    words = ["density", f"input={folder / 'x.npy'}", f"run_dir={folder / 'run'}", "logger=none"]

    def work() -> None:
        if command(words) != 0:
            raise SystemExit("The density run failed.")

    return work


def reading(source: Callable[[], object], **options: object) -> Work:
    return lambda: load_data(source(), cache="memory", **options)


def records(count: int) -> Iterator[dict[str, object]]:
    """Of a log: ids, a time, numbers, a category, a text and a label."""
    random = np.random.default_rng(0)
    for row in range(count):
        user, item, town = random.integers([count // 20, count // 50, 30]).tolist()
        time = datetime(2024, 1, 1) + timedelta(seconds=37 * row)
        yield {"user": f"u{user}", "item": item, "time": f"{time:%d %b %Y %H:%M:%S}"} | {
            "price": round(random.lognormal(3), 2),
            "town": f"town {town}",
            "text": f"User {user} wrote, at step {row}, a few words about item {item}.",
            "label": row % 5,
        }


def table(name: str, source: Callable[[Path], object], count: int, folder: Path) -> Work:
    with (file := folder / name).open("w", newline="") as opened:
        if file.suffix == ".jsonl":
            opened.writelines(f"{json.dumps(record)}\n" for record in records(count))
        else:
            writer = csv.DictWriter(opened, [*next(records(count))])
            writer.writeheader()
            writer.writerows(records(count))
    return partial(source, file)


of_rows = partial(table, "rows.csv", partial(TableItems, input=["time", "price", "town"]))
of_texts = partial(table, "texts.jsonl", partial(TableItems, input="text"))
of_pairs = partial(
    table, "log.csv", partial(read_pairs, query="user", key="item", columns={"time": "time"})
)


def default_run(settings: str, count: int, folder: Path) -> Work:
    """`contrastive train` on a log's records, with nothing set but the data."""
    random = np.random.default_rng(0)
    with (file := folder / "log.jsonl").open("w") as opened:
        for row, record in enumerate(records(count)):
            vector = (random.normal(size=16) + np.eye(16)[row % 5]).round(4).tolist()
            opened.write(f"{json.dumps(record | {'vector': vector})}\n")
    roles = "data.columns.group=none", "data.columns.time=none"
    return training(file, folder / "run", *settings.split(), *roles)


def training(root: Path, run: Path, *data: str) -> Work:
    def work() -> None:
        if command(["train", *data, f"data.root={root}", *QUIET, f"run_dir={run}"]):
            raise SystemExit("The run failed.")

    return work


def on_files(ending: str, count: int, folder: Path) -> Work:
    """A default run on five classes of 32 px images, half-second clips or 128-step series."""
    random = np.random.default_rng(0)
    for number in range(count):
        file = folder / "data" / "abcde"[number % 5] / f"{number}{ending}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if ending == ".png":
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(file)
        elif ending == ".wav":
            wavfile.write(file, 8_000, random.integers(-999, 999, 4_000, np.int16))
        else:
            np.savetxt(file, random.normal(size=(128, 2)), "%.4f", ",", header="x,y", comments="")
    source = "series" if ending == ".csv" else "folder"
    return training(folder / "data", folder / "run", f"data={source}")


on_rows = partial(default_run, "data=table data.input=[time,price,town]")
on_vectors = partial(default_run, "data=table data.input=vector")
on_texts = partial(default_run, "data=table data.input=text")
on_ids = partial(default_run, "data=pairs data.query=user data.key=item data.columns.score=none")


def steps(rows: int, folder: Path) -> Work:
    """A recording of three channels, with times and labels."""
    random = np.random.default_rng(0)
    with (file := folder / "steps.csv").open("w") as opened:
        opened.write("time,x,y,z,label\n")
        for row in range(rows):
            x, y, z = random.normal(size=3)
            opened.write(f"{row / 50},{x:.4f},{y:.4f},{z:.4f},{row // 500 % 6}\n")
    return reading(partial(SeriesItems, file, window=128, columns={"time": "time"}))


def series(count: int, folder: Path) -> Work:
    """Series of 256 steps, as the UCR archive has them."""
    random = np.random.default_rng(0)
    with (file := folder / "Set_TRAIN.tsv").open("w") as opened:
        for row in range(count):
            opened.write("\t".join(map(str, [row % 5, *random.normal(size=256).round(5)])) + "\n")
    return reading(partial(SeriesItems, file))


def clips(count: int, folder: Path) -> Work:
    """WAV files of one second."""
    random = np.random.default_rng(0)
    for number in range(count):
        wavfile.write(folder / f"{number}.wav", 8_000, random.integers(-999, 999, 8_000, np.int16))
    read_sound(folder / "0.wav")  # which imports the decoder
    return reading(partial(Folder, folder), encoders=[AudioEncoder()])


def documents(count: int, folder: Path) -> Work:
    """Markdown files of 1,200 words, which are three passages for a static tower of width 32."""
    random, words = np.random.default_rng(0), [f"w{number}" for number in range(1_000)]
    (folder / "docs").mkdir()
    for number in range(count):
        paragraphs = random.integers(len(words), size=(12, 100)).tolist()
        text = "\n\n".join(" ".join(words[n] for n in paragraph) for paragraph in paragraphs)
        (folder / "docs" / f"{number}.md").write_text(text)
    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = Whitespace()
    encoder = StaticEncoder(tokenizer.to_str(), len(words), 32, 512, 0, "words")
    export_tower(encoder, model := folder / "model.safetensors")
    data = ["data=folder", f"data.root={folder / 'docs'}", f"output={folder / 'vectors.npz'}"]

    def work() -> None:
        if command(["embed", f"checkpoint={model}", *data]) != 0:
            raise SystemExit("The documents were not embedded.")

    return work


class Case(NamedTuple):
    title: str
    prepare: Callable[[int, Path], Work]
    size: int  # the smaller of the two


CASES = {
    "rows": Case("Reading rows from CSV", of_rows, 30_000),
    "texts": Case("Reading texts from JSON Lines", of_texts, 30_000),
    "pairs": Case("Reading pairs of ids from CSV", of_pairs, 30_000),
    "steps": Case("Reading a recording's steps", steps, 50_000),
    "series": Case("Reading series", series, 1_000),
    "clips": Case("Reading clips", clips, 1_000),
    "documents": Case("`contrastive embed`, by documents", documents, 1_000),
    "probe": Case("Probes, by training items", probe, 5_000),
    "report": Case("The report, by logged steps", report, 100_000),
    "density": Case("`contrastive density`, by rows", density, 20_000),
    "run_images": Case("A default run on images", partial(on_files, ".png"), 500),
    "run_series": Case("A default run on series", partial(on_files, ".csv"), 400),
    "run_clips": Case("A default run on clips", partial(on_files, ".wav"), 150),
    "run_rows": Case("A default run on rows", on_rows, 4_000),
    "run_vectors": Case("A default run on vectors", on_vectors, 2_000),
    "run_texts": Case("A default run on texts", on_texts, 200),
    "run_ids": Case("A default run on pairs of ids", on_ids, 6_000),
}


def measure(prepare: Callable[[int, Path], Work], size: int) -> tuple[float, float]:
    import contrastive.cli.commands.density  # noqa: F401 (so that no import is timed)

    torch.set_num_threads(1)
    figures.confusion([[1]], ["warm"])
    torch.optim.LBFGS([torch.zeros(1)])
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a small work would fit in what the imports have freed
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    libraries = peak_megabytes()
    with TemporaryDirectory() as folder, Path(os.devnull).open("w") as void, redirect_stdout(void):
        work = prepare(size, Path(folder))
        start = time.process_time()
        work()
        return time.process_time() - start, peak_megabytes() - libraries


def main(names: list[str]) -> None:
    rows = []
    for case in (CASES[name] for name in names or CASES):
        costs = (in_new_process(measure, case.prepare, n) for n in (case.size, 10 * case.size))
        cells = (f"{seconds:.1f} s, {megabytes:,.0f} MB" for seconds, megabytes in costs)
        rows.append([case.title, f"{case.size:,}", *cells])
    print_table(["Work", "Size", "Cost", "At ten times the size"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
