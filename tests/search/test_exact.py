"""Search against brute-force loops, and the files that it reads."""

import itertools
import math

import numpy as np
import pytest
import torch

from contrastive.errors import UserError
from contrastive.evaluation import nearest as exact
from contrastive.search import Embeddings, closest_pairs, nearest, read_embeddings
from contrastive.search.matches import find_matches

VECTORS = np.random.default_rng(0).normal(size=(23, 6)) * np.logspace(-3, 3, 23)[:, None]
QUERIES = np.random.default_rng(1).normal(size=(9, 6))


def cosine(one, other):
    return math.fsum(one * other) / math.hypot(*one) / math.hypot(*other)


@pytest.fixture(params=[1, 4, 100])
def any_block(request, monkeypatch):
    monkeypatch.setattr(exact, "BLOCK", request.param)


@pytest.mark.parametrize("top", [1, 7, 50])
def test_nearest_equals_a_loop(top, any_block):
    cosines, rows = nearest(torch.from_numpy(QUERIES), VECTORS, top)
    for query, found, where in zip(QUERIES, cosines, rows, strict=True):
        ranked = sorted(((cosine(query, v), row) for row, v in enumerate(VECTORS)), reverse=True)
        assert where.tolist() == [row for _, row in ranked[:top]]
        assert found.tolist() == pytest.approx([value for value, _ in ranked[:top]], abs=1e-6)


@pytest.mark.parametrize(("top", "least"), [(1, None), (30, None), (999, None), (999, 0.6), (5, 1)])
def test_closest_pairs_equal_a_loop(top, least, any_block):
    every = itertools.combinations(range(len(VECTORS)), 2)
    ranked = sorted(((cosine(VECTORS[a], VECTORS[b]), [a, b]) for a, b in every), reverse=True)
    ranked = [entry for entry in ranked[:top] if least is None or entry[0] >= least]
    cosines, pairs = closest_pairs(VECTORS, top, least)
    assert pairs.tolist() == [pair for _, pair in ranked]
    assert cosines.tolist() == pytest.approx([value for value, _ in ranked], abs=1e-6)


def test_nearest_pairs_equal_a_loop(any_block):
    found = set()
    for a, one in enumerate(VECTORS):
        value, b = max((cosine(one, other), b) for b, other in enumerate(VECTORS) if b != a)
        found.add((round(value, 9), min(a, b), max(a, b)))
    ranked = sorted(found, reverse=True)
    cosines, pairs = exact.nearest_pairs(VECTORS)
    assert pairs.tolist() == [pair for _, *pair in ranked]
    assert cosines.tolist() == pytest.approx([value for value, *_ in ranked], abs=1e-6)
    assert exact.nearest_pairs(VECTORS[:1])[1].shape == (0, 2)


def test_many_equal_rows_are_pointed_out_and_need_not_hide_a_copy():
    vectors = np.eye(40)[[0] * 10 + list(range(1, 31))]
    vectors[39, 29] = 9
    collection = Embeddings(vectors, np.arange(40))
    assert "among only 10 items" in find_matches(collection, top=40).warnings[0]
    pairs = find_matches(collection, min_similarity=0.9, nearest_only=True).pairs
    assert len(pairs) <= 11 and pairs[-1].tolist() == [38, 39]
    assert pairs.unique().tolist() == [*range(10), 38, 39]


def test_equal_rows_come_in_order_and_zeros_match_nothing(any_block):
    vectors = torch.tensor([[0.0, 0], [2, 0], [0, 1], [1, 0], [4, 0]])
    before = vectors.clone()
    cosines, rows = nearest(vectors[1:2], vectors, 5)
    assert (cosines.tolist(), rows.tolist()) == ([[1, 1, 1, 0, 0]], [[1, 3, 4, 0, 2]])
    assert closest_pairs(vectors, 3)[1].tolist() == [[1, 3], [1, 4], [3, 4]]
    assert closest_pairs(vectors[:1])[1].shape == (0, 2)
    assert torch.equal(vectors, before)


def test_exact_copies_reach_a_similarity_of_one():
    vectors = torch.rand(40, 512).repeat(2, 1)
    assert len(closest_pairs(vectors, min_similarity=1)[1]) == 40


def test_bad_vectors_are_refused(any_block):
    with pytest.raises(UserError, match="Embedding 17 holds NaN"):
        nearest(QUERIES, np.where(np.arange(23)[:, None] == 17, np.nan, VECTORS))
    with pytest.raises(UserError, match="width 5 and the collection 6"):
        nearest(QUERIES[:, :5], VECTORS)
    with pytest.raises(UserError, match=r"must be \(N, D\)"):
        nearest(QUERIES[0], VECTORS)
    with pytest.raises(UserError, match="top must be a whole number"):
        closest_pairs(VECTORS, 0)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "vectors", [VECTORS, VECTORS.astype(">f4"), np.asfortranarray(VECTORS.astype("f2"))]
)
def test_files_read_as_numpy_reads_them(save, vectors, tmp_path):
    paths = [f"é/{row}.jpg" for row in range(23)]
    save(tmp_path / "a.npz", labels=[1], embeddings=vectors, paths=paths, root="photos")
    found = read_embeddings(tmp_path / "a.npz")
    assert isinstance(found.vectors, np.memmap) == (save is np.savez)
    np.testing.assert_array_equal(found.vectors, vectors)
    assert (found.name(22), found.file(3).as_posix()) == ("é/22.jpg", "photos/é/3.jpg")
    assert nearest(vectors, found.vectors, 1)[1].flatten().tolist() == list(range(23))


def test_a_plain_matrix_has_row_numbers_for_names(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    found = read_embeddings(tmp_path / "a.npy")
    assert (found.name(7), found.file(7), found.tower) == ("7", None, None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": VECTORS}, "no array named embeddings"),
        ({"embeddings": VECTORS[0]}, r"shape \(6,\)"),
        ({"embeddings": VECTORS[:0]}, r"shape \(0, 6\)"),
        ({"embeddings": VECTORS.astype(object)}, "Python objects"),
        ({"embeddings": VECTORS, "paths": ["a"]}, "23 rows but 1 paths"),
    ],
)
def test_other_arrays_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_embeddings(tmp_path / "a.npz")


def test_missing_and_cut_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="Cannot read"):
        read_embeddings(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", embeddings=VECTORS)
    for size in (0, 3, 500):
        (tmp_path / "b.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:size])
        with pytest.raises(UserError, match="damaged"):
            read_embeddings(tmp_path / "b.npz")
