"""Exact search against FAISS's flat index: 1,000 queries, a million vectors of width 512, top 10.

python benchmarks/search.py [VECTORS]

Each starts from the same .npz, in a process of its own. The file takes 2 GB of temporary space.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import in_new_process, peak_megabytes

from contrastive.search import nearest, read_embeddings

WIDTH, QUERIES, TOP = 512, 1000, 10
Result = tuple[np.ndarray, np.ndarray, np.ndarray, float]  # rows, loading, searching, peak MB


def clocks() -> np.ndarray:
    """Wall and processor seconds. On a busy machine only the second means anything."""
    return np.array([time.perf_counter(), time.process_time()])


def write_vectors(file: Path, count: int) -> None:
    vectors = np.random.default_rng(0).random((count, WIDTH), dtype=np.float32)
    vectors -= 0.5
    np.savez(file, embeddings=vectors, paths=np.arange(count).astype(str))


def ours(file: Path, queries: np.ndarray) -> Result:
    start = clocks()
    vectors = read_embeddings(file).vectors
    loaded = clocks()
    rows = nearest(queries, vectors, TOP)[1].numpy()
    return rows, loaded - start, clocks() - loaded, peak_megabytes()


def faiss_flat(file: Path, queries: np.ndarray) -> Result:
    import faiss

    start = clocks()
    vectors, index = np.load(file)["embeddings"], faiss.IndexFlatIP(WIDTH)
    faiss.normalize_L2(vectors)
    faiss.normalize_L2(queries)
    index.add(vectors)
    loaded = clocks()
    rows = index.search(queries, TOP)[1]
    return rows, loaded - start, clocks() - loaded, peak_megabytes()


def main(count: int) -> None:
    queries = np.random.default_rng(1).standard_normal((QUERIES, WIDTH), dtype=np.float32)
    with TemporaryDirectory() as folder:
        file = Path(folder, "vectors.npz")
        in_new_process(write_vectors, file, count)
        size = file.stat().st_size / 1e6
        found = []
        for contender in (ours, faiss_flat):
            rows, loading, searching, peak = in_new_process(contender, file, queries)
            found.append(rows)
            print(
                f"{contender.__name__:10} load {loading[0]:.1f} s ({loading[1]:.1f} CPU), "
                f"search {searching[0]:.1f} s ({searching[1]:.1f} CPU), "
                f"peak {peak:,.0f} MB with a file of {size:,.0f} MB"
            )
    print(f"The same row at {np.mean(found[0] == found[1]):.2%} of the ranks.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
