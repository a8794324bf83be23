"""Exact search against FAISS's flat index: 1,000 queries, a million vectors of width 512, top 10.

python benchmarks/search.py [VECTORS]
python benchmarks/search.py scans    # what comparing with each of 200,000 vectors costs

Each starts from the same .npz, in a process of its own. The file takes 2 GB of temporary space.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from measuring import in_new_process, peak_megabytes, print_table, race

from contrastive.evaluation.mining import mine_negatives
from contrastive.search import nearest, read_embeddings

WIDTH, QUERIES, TOP = 512, 1000, 10
Result = tuple[np.ndarray, float, float, float]  # rows, loading, searching, peak MB


def write_vectors(file: Path, count: int) -> None:
    vectors = np.random.default_rng(0).random((count, WIDTH), dtype=np.float32)
    vectors -= 0.5
    np.savez(file, embeddings=vectors, paths=np.arange(count).astype(str))


def ours(file: Path, queries: np.ndarray) -> Result:
    start = time.perf_counter()
    vectors = read_embeddings(file).vectors
    loaded = time.perf_counter()
    rows = nearest(queries, vectors, TOP)[1].numpy()
    return rows, loaded - start, time.perf_counter() - loaded, peak_megabytes()


def faiss_flat(file: Path, queries: np.ndarray) -> Result:
    import faiss

    start = time.perf_counter()
    vectors, index = np.load(file)["embeddings"], faiss.IndexFlatIP(WIDTH)
    faiss.normalize_L2(vectors)
    faiss.normalize_L2(queries)
    index.add(vectors)
    loaded = time.perf_counter()
    rows = index.search(queries, TOP)[1]
    return rows, loaded - start, time.perf_counter() - loaded, peak_megabytes()


def scans(count: int = 200_000, width: int = 384) -> None:
    torch.set_num_threads(1)
    keys, queries = torch.randn(count, width), torch.randn(QUERIES, width)
    pairs = torch.arange(QUERIES)[:, None].repeat(1, 2)
    works = {
        "`search`, one query": lambda: nearest(queries[:1], keys, TOP),
        "`search`, 1,000 queries": lambda: nearest(queries, keys, TOP),
        "`mine`, 1,000 pairs": lambda: mine_negatives(queries, keys, pairs),
    }
    times = race(works, 3, time.process_time)
    rows = ([name, f"{seconds:.2f}"] for name, seconds in times.items())
    print_table([f"Against {count:,} vectors of width {width}", "CPU seconds"], rows)


def main(count: int) -> None:
    queries = np.random.default_rng(1).standard_normal((QUERIES, WIDTH), dtype=np.float32)
    with TemporaryDirectory() as folder:
        file = Path(folder, "vectors.npz")
        in_new_process(write_vectors, file, count)
        size = file.stat().st_size / 1e6
        rounds = [
            [in_new_process(each, file, queries) for each in (ours, faiss_flat)] for _ in range(3)
        ]
    print(f"The same row at {np.mean(rounds[0][0][0] == rounds[0][1][0]):.2%} of the ranks.")
    exact, peer = np.median([[result[1:] for result in turns] for turns in rounds], axis=0)
    rows = (
        [name, load, f"{searching:.1f} s", f"{peak:,.0f} MB", f"{peak - size:,.0f} MB"]
        for name, load, (_, searching, peak) in (
            ("`contrastive.search.nearest`", "memory-mapped", exact),
            ("FAISS `IndexFlatIP`", f"{peer[0]:.1f} s", peer),
        )
    )
    print_table(["Index", "Load", "Search", "Peak memory", "Beyond the file's size"], rows)


if __name__ == "__main__":
    if sys.argv[1:] == ["scans"]:
        scans()
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
