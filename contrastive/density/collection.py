"""Reading the files that `contrastive density` scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from contrastive.density.rows import as_rows
from contrastive.errors import UserError
from contrastive.search.embeddings import EXPECTED, explained_errors


@dataclass(frozen=True)
class Collection:
    file: Path
    rows: Tensor  # (N, D)
    names: np.ndarray  # (N,), each row's path, or else its number
    root: Path | None  # where the paths start, if the rows are of image files


def read_collection(file: Path) -> Collection:
    """A .npy matrix, or an .npz with `embeddings` and perhaps `paths` and `root`."""
    arrays = _read_arrays(file)
    if "embeddings" not in arrays:
        raise UserError(f"{file} holds no array named embeddings. {EXPECTED}")
    rows = as_rows(arrays["embeddings"])
    if len(rows) == 0:
        raise UserError(f"{file} holds no rows. {EXPECTED}")
    paths = arrays["paths"].astype(str, copy=False) if "paths" in arrays else np.arange(len(rows))
    if paths.shape != (len(rows),):
        raise UserError(f"{file} has {len(rows):,} rows but {paths.size:,} paths. Embed again.")
    root = str(arrays.get("root", "")) if "paths" in arrays else ""
    return Collection(file, rows, paths, Path(root) if root else None)


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    with explained_errors(file), file.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"embeddings": loaded}
        return {key: loaded[key] for key in ("embeddings", "paths", "root") if key in loaded}
