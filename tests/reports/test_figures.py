import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from contrastive.reports import figures
from contrastive.reports.figures import legible, tsne

pytestmark = pytest.mark.filterwarnings("error")

NAMES = [r"$\frac{$", "猫", "long " * 60, "_hidden", "caf\udce9"]
MANY = [f"class {index}" for index in range(1000)]
FEATURES = np.random.default_rng(0).normal(size=(60, 8))
CASES = {
    "awkward names": (figures.embedding_map, FEATURES, np.arange(60) % 6 - 1, NAMES),
    "no labels": (figures.embedding_map, FEATURES, np.full(60, -1), []),
    "many classes": (figures.embedding_map, FEATURES, np.arange(60) * 16, MANY),
    "two rows": (figures.embedding_map, FEATURES[:2], np.arange(2), NAMES),
    "collapsed": (figures.embedding_map, np.ones((60, 8)), np.zeros(60, int), NAMES),
    "not finite": (figures.embedding_map, FEATURES * np.nan, np.zeros(60, int), NAMES),
    "equal cosines": (figures.similarities, np.full(5, 1.0000001), np.array([])),
    "no variance": (figures.singular_values, np.zeros(8)),
    "one direction": (figures.singular_values, np.ones(1)),
    "an empty class": (figures.confusion, np.diag([3, 0, 1, 2, 9]), NAMES),
    "1,000 classes": (figures.confusion, np.eye(1000), MANY),
    "large images": (figures.neighbours, np.full((2, 3, 300, 400, 3), 40, np.uint8)),
}


@pytest.mark.parametrize("case", CASES)
def test_hard_cases_are_drawn_in_silence(case, capfd, caplog):
    draw, *arguments = CASES[case]
    pixels = np.asarray(Image.open(io.BytesIO(draw(*arguments))).convert("RGB"))
    assert 600 < pixels.shape[1] < 1200
    assert pixels.min() < 128
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")


def test_a_grid_keeps_each_image_in_its_place():
    images = np.zeros((2, 3, 4, 4, 3), np.uint8)
    images[0, 0], images[1, 2] = (255, 0, 0), (0, 0, 255)
    sheet = np.asarray(Image.open(io.BytesIO(figures.views(images))))
    assert sheet[[0, -1, 0], [0, -1, -1]].tolist() == [[255, 0, 0], [0, 0, 255], [0, 0, 0]]


def test_the_users_matplotlib_settings_neither_matter_nor_change():
    import matplotlib

    expected = figures.singular_values(np.ones(3))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert figures.singular_values(np.ones(3)) == expected
        assert matplotlib.rcParams["font.size"] == 30


def test_a_name_that_no_font_can_draw_becomes_a_number():
    names = ["кошка", "\U0010ffff", "a very long name of number 17"]
    assert [legible(names, i) for i in range(3)] == ["кошка", "class 1", "a very lon…mber 17"]


def test_the_map_keeps_neighbours_together():
    digits = load_digits().data[:300]
    assert trustworthiness(digits, tsne(digits), metric="cosine") > 0.98  # PCA gets 0.87


@pytest.mark.parametrize("rows", [10, 11, 40])
def test_the_map_survives_duplicates(rows):
    places = tsne(np.eye(2)[np.arange(rows) % 2])
    assert np.isfinite(places).all()
    assert np.linalg.norm(places[0] - places[2]) < np.linalg.norm(places[0] - places[1])
