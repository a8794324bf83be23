"""`contrastive search` with the towers of a run on pairs."""

import csv

import numpy as np
import pytest
import torch

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.encoders import export_tower
from tests.pairs.tables import caption_table, log_table, train, vector_table
from tests.tiny_models import tiny_model

TINY_CNN = ["encoder.channels=[4,8]", "encoder.strides=[2,2]", "data.image_size=8"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_and_embed(tower, *settings):
    assert train("run", *settings, "trainer.max_steps=1", "evaluation.baselines=false") == 0
    assert main(["embed", "checkpoint=run", f"tower={tower}", "output=items.npz"]) == 0


def search(*overrides):
    assert main(["search", "input=items.npz", "checkpoint=run", "top=3", *overrides]) == 0
    with open("hits.csv", newline="") as file:  # noqa: PTH123
        return [(row[0], row[1], float(row[2])) for row in list(csv.reader(file))[1:]]


def by_loop(tower, items, names=None):
    saved, expected = np.load("items.npz"), []
    vectors = load_encoder("run", tower=tower)(items).detach().numpy()
    for name, vector in zip(names or items, vectors, strict=True):
        scores = zip(saved["embeddings"] @ vector, saved["paths"].tolist(), strict=True)
        best = sorted(scores, reverse=True)[:3]
        expected += [(name, match, pytest.approx(score, abs=1e-5)) for score, match in best]
    return expected


def test_images_are_found_by_text_and_by_image(tmp_path, capsys):
    text_tower = ["key_encoder=transformers", f"key_encoder.name={tiny_model('bert', tmp_path)}"]
    train_and_embed("query", *caption_table(tmp_path), *text_tower, *TINY_CNN)
    capsys.readouterr()
    texts = ["the dog's mat, red: [blue] é", "green bird"]
    assert search(f"query={texts[0]}") == by_loop("key", texts[:1])
    (tmp_path / "texts.txt").write_text(f"{texts[0]}\r\n\r\n{texts[1]}\r\n", "utf-16")
    assert search("query=texts.txt") == by_loop("key", texts)
    assert search("query=7.png")[0] == ("7.png", "7.png", pytest.approx(1, abs=1e-5))

    export_tower(load_encoder("run", tower="key"), tmp_path / "text.safetensors")
    assert search("checkpoint=text.safetensors", "query=texts.txt") == by_loop("key", texts)
    assert "embed again" not in capsys.readouterr().out
    assert main(["search", "input=items.npz", "checkpoint=run", "query=70.png"]) == 1
    assert "no image file or folder 70.png" in capsys.readouterr().err


def test_items_are_found_for_a_user_or_for_an_item(tmp_path, capsys):
    train_and_embed("key", *log_table(tmp_path))
    assert search("query=u3") == by_loop("query", ["u3"])
    assert search("query=007", "tower=key") == by_loop("key", ["007"])
    assert main(["search", "input=items.npz", "checkpoint=run", "query=7", "tower=key"]) == 1
    assert "did not see these ids in this tower: 7." in capsys.readouterr().err


def test_vectors_go_through_their_tower(tmp_path):
    train_and_embed("key", *vector_table(tmp_path, 60))
    np.save("new.npy", rows := torch.randn(2, 4))
    assert search("query=new.npy") == by_loop("query", rows, ["0", "1"])


@pytest.mark.parametrize("tower", ["query", "key"])
def test_an_exported_tower_of_another_run_is_refused(tmp_path, capsys, tower):
    train_and_embed("key", *(log := log_table(tmp_path)))
    assert train(tmp_path / "other", *log, "seed=1") == 0
    query = "query=u1" if tower == "query" else "query=001"
    for run, status in (("run", 0), ("other", 1)):
        export_tower(load_encoder(run, tower=tower), tmp_path / "tower.safetensors")
        assert main(["search", "input=items.npz", "checkpoint=tower.safetensors", query]) == status
    assert "other weights" in capsys.readouterr().err
