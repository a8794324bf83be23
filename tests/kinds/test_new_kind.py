"""The kind that docs/guides/new_kind.md defines, in a file outside the package."""

import re
import sys

import numpy as np
import pytest
import torch

from contrastive import load_encoder, modality
from contrastive.cli.main import main
from tests.kinds.tables import QUIET, read_csv, train, write_genes
from tests.runs import ROOT, summary

DNA = "plugins=[dna]"
GENES = [DNA, "data=table", "data.root=genes.csv", "data.input=sequence"]


@pytest.fixture(autouse=True)
def genes(tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "guides" / "new_kind.md").read_text()
    (tmp_path / "dna.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    sys.modules.pop("dna", None)
    yield read_csv(write_genes(tmp_path))
    modality._KINDS.pop("dna", None)


def test_it_trains_with_views_and_is_probed_embedded_and_searched(tmp_path, genes, capsys):
    assert train("run", *GENES, "data.columns.label=family", "+encoder.width=16") == 0
    assert summary(tmp_path / "run")["item_kind"] == "dna"
    assert summary(tmp_path / "run")["label_free"]["alignment"] > 0  # so the views differ
    assert main(["probe", DNA, "checkpoint=run", *QUIET, "run_dir=probed"]) == 0
    assert summary(tmp_path / "probed")["linear_top1"] > 0.9

    assert main(["embed", DNA, "checkpoint=run", "output=genes.npz"]) == 0
    with torch.no_grad():  # one at a time, so without padding
        alone = torch.cat([load_encoder("run")([row["sequence"]]) for row in genes])
    assert alone.shape == (90, 16)
    np.testing.assert_allclose(np.load("genes.npz")["embeddings"], alone, atol=1e-5)

    query = genes[4]["sequence"]
    assert main(["search", DNA, "checkpoint=run", "input=genes.npz", f"query={query.lower()}"]) == 0
    assert read_csv(tmp_path / "hits.csv")[0]["match"] == query

    del modality._KINDS["dna"]
    assert main(["embed", "checkpoint=run", "output=again.npz"]) == 1
    assert "plugins=" in capsys.readouterr().err


def test_it_trains_as_a_column_of_pairs(tmp_path):
    columns = "data=pairs", "data.root=genes.csv", "data.query=sequence", "data.key=family"
    assert train("run", DNA, *columns, "epochs=10", "optimizer.lr=0.02") == 0
    results = summary(tmp_path / "run")
    assert results["columns"]["query"]["kind"] == "dna"
    assert results["retrieval"]["query_to_key"]["hit_at_1"] > 0.8


def test_its_bad_cell_is_named(tmp_path, capsys):
    with (tmp_path / "genes.csv").open("a") as file:
        file.write("ACGU,f1,o1\n")
    assert train("run", *GENES) == 1
    assert re.search("line 92 .* is not a sequence", capsys.readouterr().err)
