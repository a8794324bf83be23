"""What is ranked for what, on splits small enough to score by hand."""

import math

import pytest
import torch
from torch import nn

from contrastive.encoders import IdEncoder, Tower, VectorEncoder
from contrastive.evaluation.features import embed_items, frozen_features
from contrastive.evaluation.pair_ranking import DIRECTIONS, Ranking
from tests.pairs.test_data import cells, load_pairs

CPU = torch.device("cpu")


def data_of(train, test, validation=()):
    table = cells([*train, *validation, *test])
    table.splits = [0] * len(train) + [1] * len(validation) + [2] * len(test)
    return load_pairs(table, validation_fraction=0)


def scored(data, way, vectors):
    ranking = Ranking.of(data.splits, "test", way)
    sides = zip(DIRECTIONS[way], (ranking.anchors, ranking.candidates), strict=True)
    rows = [[vectors(name) for name in data.test.side(role)[0][ids]] for role, ids in sides]
    return ranking.score(*map(torch.tensor, rows), CPU), ranking


CAPTIONS = [(f"{thing} photo", f"{thing} caption {n}") for thing in ("cat", "dog") for n in (1, 2)]
OTHERS = [("a b", "c d"), ("e f", "g h")]


@pytest.mark.parametrize(("way", "recall"), [("query_to_key", 0.5), ("key_to_query", 1)])
def test_two_images_with_two_captions_each_and_perfect_embeddings_hit_at_1(way, recall):
    results, _ = scored(
        data_of(OTHERS, CAPTIONS), way, lambda name: [name[0] == "c", name[0] == "d", 0.0]
    )
    assert (results["hit_at_1"], results["recall_at_1"], results["mrr"]) == (1, recall, 1)


@pytest.mark.parametrize("way", DIRECTIONS)
def test_one_vector_for_every_item_scores_chance(way):
    results, ranking = scored(data_of(OTHERS, CAPTIONS), way, lambda _: [1.0, 2.0])
    assert results["hit_at_1"] == pytest.approx(0.5)
    assert results == pytest.approx(ranking.chance())


def test_a_user_s_own_items_are_left_out_and_an_unseen_item_is_a_miss():
    train = [
        ("u1", "1"),
        ("u2", "1"),
        ("u3", "1"),
        ("u2", "2"),
        ("u3", "2"),
        ("u3", "3"),
        ("u3", "4"),
    ]
    data = data_of(train, [("u1", "4"), ("u1", "99")], validation=[("u1", "2")])
    angles = {"u1": 0, "1": 0, "2": 0.1, "3": 0.2, "4": 0.3}
    results, ranking = scored(
        data, "query_to_key", lambda n: [math.cos(angles[n]), math.sin(angles[n])]
    )
    assert data.test.key.column[ranking.candidates] == ["1", "2", "3", "4"]
    # Only 3 and 4 are ranked, so 4 comes second; the ideal has two right items on top.
    assert (results["mrr"], results["recall_at_10"]) == (0.5, 0.5)
    assert results["ndcg_at_10"] == pytest.approx((1 / math.log2(3)) / (1 + 1 / math.log2(3)))
    assert ranking.most_popular()["mrr"] == 0.75  # 3 and 4 are tied
    assert ranking.popularity.tolist() == [3, 2, 1, 1]


def test_an_unseen_id_gets_no_vector_even_through_a_projector():
    data = data_of([("u1", "007"), ("u2", "8")], [("u1", "7")])
    tower = Tower(IdEncoder(data.training_items("key")), nn.Linear(64, 3))
    lengths = embed_items(tower, data.train.key.column, torch.arange(3)).norm(dim=1)
    assert lengths.tolist() == pytest.approx([1, 1, 0])


def test_frozen_features_are_kept_until_the_weights_change_or_the_file_is_damaged(tmp_path):
    column = data_of([([1, 2], "a b"), ([3, 4], "c d")], []).train.query.column
    tower, passes = Tower(VectorEncoder(2, hidden=[]), nn.Identity()), []
    tower.encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    first = frozen_features(tower.encoder, column, tmp_path).values
    assert frozen_features(tower.encoder, column, tmp_path).values.equal(first) and len(passes) == 1

    (file,) = (tmp_path / "features").glob("*.npz")
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert frozen_features(tower.encoder, column, tmp_path).values.equal(first) and len(passes) == 2
    tower.encoder.backbone[0].bias.data += 1
    torch.testing.assert_close(frozen_features(tower.encoder, column, tmp_path).values, first + 1)
