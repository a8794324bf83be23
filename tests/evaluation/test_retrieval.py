"""Retrieval measures against loops over every order that the ties allow."""

import itertools
import math
import random
from statistics import fmean

import pytest
import torch
from sklearn.metrics import average_precision_score, ndcg_score

from contrastive.errors import UserError
from contrastive.evaluation import retrieval
from contrastive.evaluation.retrieval import (
    baseline_metrics,
    label_chance,
    label_retrieval,
    retrieval_metrics,
)


def of_one_order(order, wanted, total):
    ranks = [rank for rank, item in enumerate(order, 1) if item in wanted]
    ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(total, 10) + 1))
    return {
        **{f"hit_at_{k}": float(any(rank <= k for rank in ranks)) for k in (1, 5, 10)},
        **{f"recall_at_{k}": sum(rank <= k for rank in ranks) / total for k in (1, 5, 10, 100)},
        "mrr": 1 / ranks[0] if ranks else 0,
        "ndcg_at_10": sum(1 / math.log2(rank + 1) for rank in ranks if rank <= 10) / ideal,
        "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / total,
    }


def mean_of(results):
    return {name: fmean(result[name] for result in results) for name in results[0]}


def by_loops(scores, relevant, excluded=()):
    results = []
    for query, row in enumerate(scores):
        hidden = {item for asker, item in excluded if asker == query}
        items = [item for asker, item in relevant if asker == query]
        wanted = set(items) - hidden - {-1}
        if total := len(wanted) + items.count(-1):
            groups = [
                [item for item, score in enumerate(row) if score == level and item not in hidden]
                for level in sorted(set(row), reverse=True)
            ]
            orders = itertools.product(*map(itertools.permutations, groups))
            results.append(
                mean_of([of_one_order(itertools.chain(*order), wanted, total) for order in orders])
            )
    return mean_of(results)


def cosines(queries, candidates):
    def cosine(q, c):
        return sum(a * b for a, b in zip(q, c, strict=True)) / math.hypot(*q) / math.hypot(*c)

    return [[cosine(q, c) for c in candidates.tolist()] for q in queries.tolist()]


def random_pairs(rng, count, queries, candidates, lowest=0):
    return [(rng.randrange(queries), rng.randrange(lowest, candidates)) for _ in range(count)]


@pytest.fixture(params=[1, 50, 10**6], ids=["one query", "a few", "all"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(retrieval, "SCORES_AT_ONCE", request.param)


@pytest.mark.parametrize("seed", range(4))
def test_pairs_with_ties_exclusions_and_absent_items(seed, any_blocks):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    queries = torch.randn(9, 4, generator=generator)
    copies = [0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8]
    candidates = torch.randn(9, 4, generator=generator)[copies]
    relevant = [*random_pairs(rng, 30, 7, 14, lowest=-1), (0, -1), (0, -1), (8, -1)]
    excluded = random_pairs(rng, 25, 9, 14)
    pairs = torch.tensor(relevant), torch.tensor(excluded)
    assert retrieval_metrics(queries, candidates, *pairs) == pytest.approx(
        by_loops(cosines(queries, candidates), relevant, excluded)
    )
    assert baseline_metrics(torch.tensor(copies), *pairs) == pytest.approx(
        by_loops([copies] * 9, relevant, excluded)
    )


def test_labels_with_ties_single_images_and_unlabelled_ones(any_blocks):
    features = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
    features = features[[*range(12), 0, 0, 1, 5, 7]]
    labels = [7, 7, 7, 7, 3, 3, 90, 90, 90, 4, -1, -1, 7, 3, 7, 90, 5]
    rows = range(len(labels))
    relevant = [(a, b) for a in rows for b in rows if labels[a] == labels[b] >= 0]
    excluded = [(a, b) for a in rows for b in rows if a == b or labels[b] < 0]
    assert label_retrieval(features, torch.tensor(labels)) == pytest.approx(
        by_loops(cosines(features, features), relevant, excluded)
    )


def test_map_and_ndcg_agree_with_scikit_learn():
    generator = torch.Generator().manual_seed(1)
    queries, candidates = torch.randn(2, 40, 6, generator=generator)
    truth = torch.rand(40, 40, generator=generator) < 0.3
    found, scores = (
        retrieval_metrics(queries, candidates, truth.nonzero()),
        cosines(queries, candidates),
    )
    assert found["map"] == pytest.approx(average_precision_score(truth, scores, average="samples"))
    assert found["ndcg_at_10"] == pytest.approx(ndcg_score(truth, scores, k=10))


def test_two_images_with_two_captions_each_hit_both_ways():
    images, captions = torch.eye(2), torch.eye(2)[[0, 0, 1, 1]]
    pairs = torch.tensor([[0, 0], [0, 1], [1, 2], [1, 3]])
    to_captions = retrieval_metrics(images, captions, pairs)
    assert (to_captions["hit_at_1"], to_captions["recall_at_1"]) == (1, 0.5)
    assert retrieval_metrics(captions, images, pairs.flip(1))["hit_at_1"] == 1


@pytest.mark.parametrize(("count", "width"), [(20, 3), (203, 130), (517, 384)])
def test_one_vector_for_every_item_scores_chance(count, width):
    same = torch.randn(width, generator=torch.Generator().manual_seed(0)).repeat(count, 1)
    pairs = torch.arange(count)[:, None].repeat(1, 2)
    found = retrieval_metrics(same, same, pairs)
    assert found["hit_at_1"] == pytest.approx(1 / count)
    assert found["recall_at_10"] == pytest.approx(10 / count)
    assert found["mrr"] == pytest.approx(fmean(1 / rank for rank in range(1, count + 1)))
    assert found == pytest.approx(baseline_metrics(torch.zeros(count), pairs))


def test_chance_for_labels():
    labels = torch.tensor([0, 0, 0, 1, 1, 2, 3, 3, -1])
    chance = label_chance(labels)
    assert chance["hit_at_1"] == pytest.approx((3 * 2 / 7 + 4 * 1 / 7) / 7)
    assert chance == pytest.approx(label_retrieval(torch.ones(9, 2), labels))


def test_a_sample_of_queries_is_ranked_against_every_row():
    labels = torch.arange(50).repeat(2)
    assert label_retrieval(torch.eye(50)[labels], labels, max_queries=3)["map"] == 1
    same = label_retrieval(torch.ones(100, 2), labels, max_queries=3)
    assert same["hit_at_1"] == pytest.approx(1 / 99)


def test_nothing_to_find_gives_no_measures():
    none = torch.empty(0, 2, dtype=torch.long)
    assert retrieval_metrics(torch.eye(3), torch.eye(3), none) == {}
    assert label_retrieval(torch.eye(3), torch.arange(3)) == label_chance(torch.arange(3)) == {}
    assert label_retrieval(none.float(), none[:, 0]) == label_chance(none[:, 0]) == {}


def test_bad_input_is_refused():
    with pytest.raises(UserError, match="not finite"):
        retrieval_metrics(torch.eye(2) / 0, torch.eye(2), torch.tensor([[0, 0]]))
    with pytest.raises(UserError, match="beyond the 2 given"):
        retrieval_metrics(torch.eye(2), torch.eye(2), torch.tensor([[0, 2]]))
