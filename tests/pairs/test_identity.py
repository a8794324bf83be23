"""Splits and identity. Where the relation is random, any score above chance would be a leak."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from tokenizers.normalizers import Lowercase

from contrastive import PairDataModule, load_encoder
from contrastive.cli.main import main
from contrastive.data import ImageTable, TableItems
from contrastive.encoders import text_encoder
from contrastive.errors import UserError
from contrastive.evaluation.pair_ranking import Ranking
from contrastive.modalities.image.encoders.encoder import Encoder
from tests.kinds.tables import read_csv, write_csv
from tests.pairs.tables import train
from tests.runs import noise_images, summary
from tests.tiny_models import WORDS, tiny_model

MEMORISE = ["epochs=30", "batch_size=128", "optimizer.lr=0.03", "monitor.every_n_steps=0"]


def table(path, pairs):
    return write_csv(path, [dict(zip(["q", "k", "split"], pair, strict=False)) for pair in pairs])


def words_for(path):
    return f"data.root={path}", "data.query=q", "data.key=k"


def load(root, **options):
    data = PairDataModule(root, "q", "k", **options)
    data.load()
    return data.data


def random_edges(count, left="u", right="f"):
    codes = np.random.default_rng(0).permutation(100 * 100)
    return [(f"{left}{c // 100}", f"{right}{c % 100}") for c in codes if c // 100 < c % 100][:count]


def assert_scores_chance(run):
    results = summary(run)
    ours, others = results["retrieval"], results["baselines"]["most_popular"]["retrieval"]
    assert ours["query_to_key"]["hit_at_10"] < others["query_to_key"]["hit_at_10"] + 0.2


def members(run, split):
    return json.loads((run / "splits.json").read_text())["splits"][split]["members"]


@pytest.mark.parametrize("order", [1, -1])
def test_what_an_earlier_run_trained_on_is_never_tested_on(tmp_path, order):
    log, first, second = random_edges(600), tmp_path / "first", tmp_path / "second"
    assert train(first, *words_for(table(tmp_path / "old.csv", log[:570])), *MEMORISE) == 0
    grown = words_for(table(tmp_path / "new.csv", log[::order]))
    assert train(second, *grown, f"init_from={first}", "epochs=1") == 0
    trained = set(log[:570]) - {
        log[row] for s in ("test", "validation") for row in members(first, s)
    }
    tested = {log[::order][row] for row in members(second, "test")}
    assert len(tested) > 40 and not tested & trained
    assert_scores_chance(second)


def test_copies_of_an_image_under_other_names_are_one_item(tmp_path):
    for n, pixels in enumerate(noise_images(30)):
        Image.fromarray(pixels).save(tmp_path / f"{n}a.png")
        for name in "bc":
            shutil.copy(tmp_path / f"{n}a.png", tmp_path / f"{n}{name}.png")
    pairs = [(f"{n}{name}.png", f"text {n}") for name in "abc" for n in range(30)]
    data = load(table(tmp_path / "t.csv", pairs), image_size=8)
    parts = [set((split.rows % 30).tolist()) for split in data.splits.values()]
    assert all(parts) and sum(map(len, parts)) == 30
    given = [(*pair, "test" if n >= 80 else "train") for n, pair in enumerate(pairs)]
    data = load(table(tmp_path / "t.csv", given), image_size=8, validation_fraction=0)
    assert len(data.test) == 10 and (data.train.rows % 30).max() == 19


def test_training_pairs_with_their_columns_swapped_are_a_leak(tmp_path):
    pairs = [(f"a {n}", f"b {n}") for n in range(20)]
    table(tmp_path / "train.csv", pairs)
    table(tmp_path / "test.csv", [pair[::-1] for pair in pairs[:5]])
    assert load(tmp_path, validation_fraction=0).train.rows.tolist() == [*range(5, 20)]


def test_both_directions_of_an_edge_are_in_one_split(tmp_path):
    edges = random_edges(300, "n", "n")
    path = table(tmp_path / "t.csv", edges + [edge[::-1] for edge in edges])
    assert train(tmp_path / "run", *words_for(path), "share_towers=true", *MEMORISE) == 0
    tested = members(tmp_path / "run", "test")
    assert len(tested) == 2 * len({row % 300 for row in tested}) > 40
    assert_scores_chance(tmp_path / "run")


def test_texts_with_the_same_tokens_stay_in_one_split(tmp_path):
    questions = [f"{a} {b}" for a in WORDS[:8] for b in WORDS[:5]]
    spelled = questions + [text.capitalize() for text in questions]
    path = table(tmp_path / "t.csv", [(text, f"it is {n % 40}") for n, text in enumerate(spelled)])
    encoder = text_encoder(tiny_model("bert", tmp_path))
    encoder.tokenizer.normalizer = Lowercase()
    for options in ({}, {"encoders": [encoder] * 2}):
        parts = [set((split.rows % 40).tolist()) for split in load(path, **options).splits.values()]
        assert all(parts) and sum(map(len, parts)) == 40


def test_a_validation_split_that_equals_the_test_and_a_split_column_beside_files(tmp_path):
    pairs = [(f"a {n}", f"b {n}", "val" if n < 3 else "train") for n in range(20)]
    table(tmp_path / "train.csv", pairs)
    table(tmp_path / "test.csv", [(f"c {n}", f"d {n}") for n in range(5)])
    data = load(tmp_path)
    assert (data.validation.rows.tolist(), len(data.train), data.warnings) == ([0, 1, 2], 17, [])
    shutil.copy(tmp_path / "test.csv", tmp_path / "val.csv")
    assert load(tmp_path).validation.rows.tolist() == [0, 1, 2]


def test_an_item_is_not_its_own_candidate(tmp_path):
    table(tmp_path / "train.csv", [("x y", "y z"), ("y x", "z y")])
    table(tmp_path / "test.csv", [("A a", "B b"), ("B b", "A a"), ("C c", "D d"), ("D d", "C c")])
    data = load(tmp_path, validation_fraction=0)
    ranking = Ranking.of(data.splits, "test", "query_to_key", shared=True)
    ideal = {"A a": [1, 0.1], "B b": [1, -0.1], "C c": [0.1, 1], "D d": [-0.1, 1]}
    sides = data.test.query.column[ranking.anchors], data.test.key.column[ranking.candidates]
    vectors = (torch.tensor([ideal[name] for name in side]) for side in sides)
    assert ranking.score(*vectors, torch.device("cpu"))["hit_at_1"] == 1


def test_an_item_is_not_its_own_negative(tmp_path):
    """With vectors as they are, the loss is that of each item's one positive and two negatives."""
    a, b, c, d = "[1, 0.1]", "[1, -0.1]", "[0.1, 1]", "[-0.1, 1]"
    path = table(tmp_path / "t.csv", [(a, b), (b, a), (c, d), (d, c)])
    whole = "data.test_fraction=0", "data.validation_fraction=0", "epochs=1", "optimizer.lr=0"
    run = tmp_path / "run"
    assert train(run, *words_for(path), *whole, "head.temperature=1", "projector.hidden=null") == 0
    z = load_encoder(run)([json.loads(cell) for cell in (a, b, c, d)])
    scores = (z @ z.T).fill_diagonal_(-torch.inf)
    expected = torch.nn.functional.cross_entropy(scores, torch.tensor([1, 0, 3, 2]))
    assert float(read_csv(run / "metrics.csv")[0]["train/loss"]) == pytest.approx(
        expected.item(), 1e-4
    )


def test_two_image_towers_each_train_at_their_own_size(tmp_path, monkeypatch):
    for n, pixels in enumerate(noise_images(24, shape=(64, 64, 3))):
        Image.fromarray(pixels).save(tmp_path / f"{n}.png")
    path = table(tmp_path / "t.csv", [(f"{n}.png", f"{n + 12}.png") for n in range(12)])
    seen, features = set(), Encoder.features

    def watched(encoder, views):
        seen.add((encoder.image_size, views.shape[-1], encoder.training))
        return features(encoder, views)

    monkeypatch.setattr(Encoder, "features", watched)
    towers = "query_encoder=small_cnn", "key_encoder=small_cnn"
    sizes = "query_encoder.image_size=16", "key_encoder.image_size=48"
    assert train(tmp_path / "run", *words_for(path), *towers, *sizes, "augment=mild") == 0
    assert seen == {(size, size, trains) for size in (16, 48) for trains in (True, False)}


@pytest.mark.parametrize("ending", ["dicom", "j2k", "jpe"])
def test_pairs_find_images_as_any_table_does(tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    for folder in ("tables", "scans"):
        (tmp_path / folder).mkdir()
    for n, pixels in enumerate(noise_images(6)):
        Image.fromarray(pixels).save(f"scans/{n}.{ending}", "PNG")
    path = table(tmp_path / "tables/t.csv", [(f"{n}.{ending}", f"a {n}") for n in range(6)])
    data = load(path, image_size=8, image_dir="scans", test_fraction=0, validation_fraction=0)
    assert data.train.query.column.kind == "image"
    assert (
        list(data.train.query.column.names)
        == ImageTable(path, columns={"path": "q"}, image_dir="scans").paths
    )


def test_rows_with_one_text_are_reported_as_duplicates_by_their_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["red cat", "blue dog", "red cat", "green bird"]
    write_csv(tmp_path / "t.csv", [{"n": f"t{n}", "text": text} for n, text in enumerate(texts)])
    words = "data=table", "data.root=t.csv", "data.input=text", "data.columns.id=n", "encoder=text"
    assert main(["embed", *words, f"encoder.name={tiny_model('bert', tmp_path)}"]) == 0
    assert main(["search", "input=features.npz", "top=1"]) == 0
    assert read_csv(tmp_path / "hits.csv") == [{"query": "t0", "match": "t2", "similarity": "1.0"}]


def test_lists_of_integer_ids_are_not_taken_for_vectors(tmp_path):
    path = table(tmp_path / "t.csv", [([n, n + 101, n + 307], "a b") for n in range(9)])
    with pytest.raises(UserError, match=r"data\.kind=vector.*data\.kind=ids"):
        TableItems(path, "q")
    assert TableItems(path, "q", "vector").column.kind == "vector"
