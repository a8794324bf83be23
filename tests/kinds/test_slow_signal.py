"""Positives from time teach a slow signal that loud noise hides."""

import numpy as np
import pytest

from contrastive.cli.main import main
from tests.kinds.tables import QUIET, write_csv
from tests.runs import summary


@pytest.mark.parametrize("columns", ["[a,b,c,d,e,f]", "vector"])
def test_the_defaults_find_it(tmp_path, columns):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(48) % 4, 25)
    signal = 2 * np.c_[labels % 2, labels // 2] - 1
    rotation = np.linalg.qr(random.normal(size=(6, 6)))[0]
    mixed = np.c_[signal, 8 * random.normal(size=(len(labels), 4))] @ rotation
    rows = [
        dict(zip("abcdef", values, strict=True), vector=values, t=step, label=labels[step])
        for step, values in enumerate(mixed.tolist())
    ]
    write_csv(tmp_path / "log.csv", rows)
    data = "data=table", f"data.root={tmp_path / 'log.csv'}", f"data.input={columns}"
    words = "data.columns.time=t", "data.within=2", "epochs=20", *QUIET
    assert main(["train", *data, *words, f"run_dir={tmp_path}/run"]) == 0
    results = summary(tmp_path / "run")
    assert results["knn_top1"] > 0.95 > 0.8 > results["baselines"]["untrained"]["knn_top1"]
