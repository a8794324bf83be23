"""Learning without labels from nearest neighbours or a teacher, each beside its start.

python benchmarks/teacher.py texts DATA/banking77 [SEEDS]
python benchmarks/teacher.py images DATA/cifar10 [SEEDS]
python benchmarks/teacher.py reranker DATA/amazon-google [SEEDS]
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

from measuring import QUIET, print_table, train
from retrieval_loop import amazon_google

from contrastive.cli.main import main

MINILM, DINO = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FILES_OF_A_CLASS = {"train": 500, "test": 200}
Summary = dict[str, Any]
Rows = Iterator[list[object]]


def row(title: str, score: Callable[[Summary], float], seeds: int, *overrides: str) -> list[object]:
    runs = [train(*overrides, *QUIET)]
    for seed in range(1, seeds):
        runs.append(train(*overrides, *QUIET, "evaluation.baselines=false", f"seed={seed}"))
    scores = [100 * score(run) for run in runs]
    print(
        title, scores, *(run["weights"] for run in runs), *runs[0]["warnings"], sep="\n", flush=True
    )
    spread = f" ± {stdev(scores):.1f}" if seeds > 1 else ""
    start = 100 * score(runs[0]["baselines"]["untrained"])
    return [title, f"{start:.1f}", f"{fmean(scores):.1f}{spread}"]


def similar_items(run: Summary) -> float:
    return run["retrieval"]["item_to_item"]["ndcg_at_10"]


def texts(root: Path, seeds: int) -> Rows:
    data = "data=table", f"data.root={root}", "data.input=text"
    yield row("Banking77, nDCG@10: MiniLM on its neighbours", similar_items, seeds, *data)
    title, static = "Banking77, nDCG@10: a static tower", (*data, "encoder=static")
    yield row(f"{title} taught by MiniLM", similar_items, 1, *static, f"teacher={MINILM}")


def images(root: Path, seeds: int) -> Rows:
    for split, count in FILES_OF_A_CLASS.items():
        for source in (root / split).iterdir():
            (target := Path("tenth", split, source.name)).mkdir(parents=True)
            for file in sorted(source.iterdir())[:count]:
                shutil.copy(file, target)
    title = "A tenth of CIFAR-10, linear: the default CNN taught by `dinov2-small`"
    words = "data=folder", "data.root=tenth", f"teacher={DINO}"
    yield row(title, lambda run: run["linear_top1"], seeds, *words)


def reranker(root: Path, seeds: int) -> Rows:
    def found(run: Summary) -> float:
        return run["retrieval"]["query_to_key"]["ndcg_at_10"]

    data = amazon_google(root).settings
    if main(["mine", f"model={MINILM}", "data=pairs", *data, "negatives=2", "output=mined"]) != 0:
        raise SystemExit("Mining failed.")
    mined = "experiment=text_pairs", "data.root=mined"
    title = "Amazon-Google, nDCG@10: MiniLM on mined pairs"
    yield row(title, found, seeds, *mined)
    yield row(f"{title}, taught by the cross-encoder", found, seeds, *mined, f"teacher={RERANKER}")


if __name__ == "__main__":
    name, folder, *count = sys.argv[1:]
    work = {one.__name__: one for one in (texts, images, reranker)}[name]
    root = Path(folder).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        rows = work(root, int(count[0]) if count else 3)
        print_table(["Test split, %", "The start", "Trained"], rows)
