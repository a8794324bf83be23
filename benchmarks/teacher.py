"""Learning without labels from nearest neighbours or a teacher, each beside its baselines.

python benchmarks/teacher.py texts DATA/banking77 [SEEDS]
python benchmarks/teacher.py images DATA/cifar10 [SEEDS]
python benchmarks/teacher.py reranker DATA/amazon-google [SEEDS]
"""

import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from images import first_files
from measuring import QUIET, print_table, train
from retrieval_loop import amazon_google

from contrastive.cli.main import main
from contrastive.reports.results import baseline_title, section

MINILM, DINO = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SIMILAR, FOUND = (("retrieval", way, "ndcg_at_10") for way in ("item_to_item", "query_to_key"))
Summary = dict[str, Any]
Rows = Iterator[list[object]]


def row(title: str, measure: tuple[str, ...], seeds: int, *overrides: str) -> list[object]:
    """`measure` leads to a score in a summary. The first seed has the baselines and the time."""

    def score(run: Summary) -> float:
        return 100 * (section(run, *measure[:-1]).get(measure[-1]) or 0)

    overrides += (f"data.cache_dir={mkdtemp(dir=Path.cwd())}",)  # so that the time holds all work
    start = time.process_time()
    runs = [first := train(*overrides, *QUIET)]
    seconds = time.process_time() - start
    for seed in range(1, seeds):
        runs.append(train(*overrides, *QUIET, "evaluation.baselines=false", f"seed={seed}"))
    scores = list(map(score, runs))
    print(title, scores, *(run["weights"] for run in runs), *first["warnings"], flush=True)
    trained = f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if seeds > 1 else "")
    baselines = {key: score(run) for key, run in first["baselines"].items()}
    best = max(baselines, key=baselines.__getitem__)
    free = f"{baseline_title(first, best)}, {baselines[best]:.1f}"
    return [title, f"{baselines['untrained']:.1f}", trained, free, f"{seconds:.0f} s"]


def texts(root: Path, seeds: int) -> Rows:
    data = "data=table", f"data.root={root}", "data.input=text"
    yield row("Banking77, nDCG@10: MiniLM on its neighbours", SIMILAR, seeds, *data)
    title, static = "Banking77, nDCG@10: a static tower", (*data, "encoder=static")
    yield row(f"{title} taught by MiniLM", SIMILAR, seeds, *static, f"teacher={MINILM}")


def images(root: Path, seeds: int) -> Rows:
    title = "A tenth of CIFAR-10, linear: the default CNN taught by `dinov2-small`"
    words = "data=folder", f"data.root={first_files(root, Path('tenth'))}", f"teacher={DINO}"
    yield row(title, ("linear_top1",), seeds, *words)


def reranker(root: Path, seeds: int) -> Rows:
    data = amazon_google(root).settings
    if main(["mine", f"model={MINILM}", "data=pairs", *data, "negatives=2", "output=mined"]) != 0:
        raise SystemExit("Mining failed.")
    mined = "experiment=text_pairs", "data.root=mined"
    title = "Amazon-Google, nDCG@10: MiniLM on mined pairs"
    yield row(title, FOUND, seeds, *mined)
    yield row(f"{title}, taught by the cross-encoder", FOUND, seeds, *mined, f"teacher={RERANKER}")


if __name__ == "__main__":
    name, folder, *count = sys.argv[1:]
    work = {one.__name__: one for one in (texts, images, reranker)}[name]
    root = Path(folder).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        rows = work(root, int(count[0]) if count else 3)
        print_table(["Test split, %", "The start", "Trained", "Best baseline", "CPU time"], rows)
