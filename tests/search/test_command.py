"""`contrastive search` on images."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive.cli.main import main
from contrastive.encoders import export_tower, plain_cnn
from contrastive.search.queries import choose_tower
from tests.runs import noise_images

COPIES = {"3.png": "John's copy, small.png", "7.png": "copy.jpg", "11.png": "large.jpg"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Twenty smooth pictures and three copies, embedded by the first of two encoders."""
    home = tmp_path_factory.mktemp("search")
    (photos := home / "photos").mkdir()
    for i, pixels in enumerate(noise_images(20, shape=(4, 5, 3))):
        Image.fromarray(pixels).resize((80, 64), Image.Resampling.BICUBIC).save(photos / f"{i}.png")
    for (original, copy), size in zip(
        COPIES.items(), [(40, 32), (80, 64), (200, 160)], strict=True
    ):
        Image.open(photos / original).resize(size).save(photos / copy, quality=60)
    for seed, name in enumerate(("encoder", "other")):
        torch.manual_seed(seed)
        export_tower(plain_cnn(16, channels=[8, 16], strides=[2, 2]), home / f"{name}.safetensors")
    settings = [f"checkpoint={home}/encoder.safetensors", "data=folder", f"data.root={photos}"]
    assert main(["embed", *settings, f"output={home}/features.npz"]) == 0
    return home


@pytest.fixture
def search(home, tmp_path, monkeypatch):
    """Runs the command in `home`, and gives its rows, or None if it failed."""
    monkeypatch.chdir(home)

    def search(*overrides):
        if main(["search", "input=features.npz", f"output={tmp_path}/hits.csv", *overrides]):
            return None
        with (tmp_path / "hits.csv").open(newline="") as file:
            header, *rows = csv.reader(file)
        assert header == ["query", "match", "similarity"]
        return [(query, match, float(value)) for query, match, value in rows]

    return search


def test_planted_copies_are_the_closest_pairs(search, capsys):
    rows = search("top=1000")
    assert len(rows) == 23 * 22 // 2 and search()[:3] == rows[:3]
    assert {row[:2] for row in rows[:3]} == set(COPIES.items())
    assert {row[:2] for row in search("nearest_only=true", "top=3")} == set(COPIES.items())
    bar = (rows[2][2] + rows[3][2]) / 2
    assert search(f"min_similarity={bar}") == rows[:3]
    assert search(f"min_similarity={bar}", "top=2") == rows[:2]
    assert "Only the 2 closest" in capsys.readouterr().out


def test_a_folder_of_queries_equals_a_loop(search, home, capsys):
    saved = np.load(home / "features.npz")
    vectors = dict(zip(saved["paths"].tolist(), saved["embeddings"].astype(float), strict=True))
    expected = []
    for query, q in vectors.items():
        cosines = {name: q @ v / np.sqrt((q @ q) * (v @ v)) for name, v in vectors.items()}
        best = sorted(cosines, key=cosines.get, reverse=True)[:3]
        expected += [(query, name, pytest.approx(cosines[name], abs=2e-6)) for name in best]
    assert search("checkpoint=encoder.safetensors", "query=photos", "top=3") == expected
    assert search("query=features.npz", "top=3") == expected
    assert "Warning" not in capsys.readouterr().out


def test_one_image_finds_itself_and_then_its_copy(search):
    query = f"photos/{COPIES['3.png']}"
    rows = search("checkpoint=encoder.safetensors", f"query={query}")
    assert [row[:2] for row in rows[:2]] == [(query, COPIES["3.png"]), (query, "3.png")]
    assert len(rows) == 10


def test_deep_images_are_read_in_the_range_that_embed_had(search, tmp_path):
    for i, pixels in enumerate(noise_images(4, shape=(16, 16)).astype(np.uint16)):
        Image.fromarray(pixels * (i + 1)).save(tmp_path / f"{i}.tif")
    settings, file = ["checkpoint=encoder.safetensors", "data.range=[0,1000]"], tmp_path / "a.npz"
    assert main(["embed", *settings, "data=folder", f"data.root={tmp_path}", f"output={file}"]) == 0
    assert (
        search(settings[0], "data.range=[0,90]", f"input={file}", f"query={tmp_path}/1.tif") is None
    )
    best = search(*settings, f"input={file}", f"query={tmp_path}/1.tif")[0]
    assert best[1:] == ("1.tif", pytest.approx(1, abs=2e-6))


def test_another_encoder_than_the_collections_is_refused(search, tmp_path, capsys):
    other = "checkpoint=other.safetensors", "query=photos/1.png"
    assert search(*other) is None and "other weights" in capsys.readouterr().err
    assert search(*other, "check_encoder=false")
    arrays = {name: array for name, array in np.load("features.npz").items() if name != "digests"}
    np.savez(tmp_path / "old.npz", **arrays)
    assert search(*other, f"input={tmp_path}/old.npz") is None
    assert "comes from another encoder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["checkpoint=encoder.safetensors", "query=a cat, asleep"], "needs a run on pairs"),
        (["checkpoint=encoder.safetensors", "query=other.safetensors"], "Cannot read other"),
        (["checkpoint=encoder.safetensors", "query=photos", "tower=key"], "has no towers"),
        (["query=photos/1.png"], "checkpoint=RUN"),
        (["min_similarity=95"], "Use a cosine"),
        (["input=null"], "input=features.npz"),
    ],
)
def test_mistakes_get_a_remedy(search, overrides, message, capsys):
    assert search(*overrides) is None
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("query", "kinds", "searched", "tower"),
    [
        ("a red boat", ("image", "text"), "query", "key"),
        ("a red boat", ("image", "text"), "key", "key"),
        ("missing.JPG", ("image", "text"), "query", "query"),
        ("word " * 2000, ("image", "text"), "query", "key"),
        ("42", ("id", "id"), "key", "query"),
        ("42", ("id", "id"), "query", "key"),
        ("42", ("id", "id"), None, "query"),
        ("rows.npy", ("image", "vector"), "key", "key"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_the_tower_that_can_read_the_query_is_chosen(query, kinds, searched, tower):
    assert choose_tower(query, dict(zip(("query", "key"), kinds, strict=True)), searched) == tower
