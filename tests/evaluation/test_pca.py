"""`with_pca` against scikit-learn and NumPy."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from contrastive.encoders import plain_cnn, with_pca
from contrastive.errors import UserError
from contrastive.evaluation import few_shot_probe


@pytest.fixture(scope="module")
def encoded():
    torch.manual_seed(0)
    encoder = plain_cnn(8, [6, 10], [1, 2]).eval()
    images = torch.randint(256, (200, 3, 2, 2), dtype=torch.uint8)
    with torch.no_grad():
        return encoder, images, encoder(images)


def test_the_cosines_are_those_of_a_truncated_svd(encoded):
    encoder, images, x = encoded
    unit = normalize(x.double().numpy())
    expected = normalize(TruncatedSVD(20, algorithm="arpack").fit(unit[:150]).transform(unit))
    found = with_pca(encoder, x[:150], 20)(images).detach()
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-5)


@pytest.mark.usefixtures("every_draw")
def test_a_few_labels_do_as_well_as_before(encoded):
    """Five directions hold the classes, and the weak others only noise."""
    generator = torch.Generator().manual_seed(0)
    y, centres = torch.arange(1000) % 5, torch.randn(5, 200, generator=generator)
    x = centres[y] + torch.randn(1000, 200, generator=generator)
    reduced = with_pca(encoded[0], x, 100).projector(x).detach()
    assert few_shot_probe(reduced[:500], y[:500], reduced[500:], y[500:], shots=1) > 0.95


def test_few_axes_of_many_keep_nearly_all_that_the_best_do(encoded):
    spread = torch.arange(1, 401.0) ** -0.5
    x = torch.randn(1000, 400, generator=torch.Generator().manual_seed(0)) * spread
    unit, axes = normalize(x.numpy()), with_pca(encoded[0], x, 30).projector[-1].weight.detach()
    best = np.square(np.linalg.svd(unit, compute_uv=False)[:30]).sum()
    assert 0.98 * best < np.square(unit @ axes.numpy().T).sum() <= best


def test_the_full_width_keeps_every_cosine(encoded):
    encoder, images, x = encoded
    before, after = normalize(x.numpy()), with_pca(encoder, x.numpy(), 40)(images).detach()
    np.testing.assert_allclose(after @ after.T, before @ before.T, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "width", "message"),
    [
        (200, 41, "from 1 to the embedding's 40, not 41"),
        (200, 0, "pca takes whole numbers"),
        (200, 0.9, "pca takes whole numbers"),
        (200, True, "pca takes whole numbers"),
        (7, 8, "at least as many training items, and there are 7"),
        (0, 8, "some training items"),
    ],
)
def test_impossible_widths_are_refused(encoded, rows, width, message):
    with pytest.raises(UserError, match=message):
        with_pca(encoded[0], encoded[2][:rows], width)


def test_embeddings_that_are_not_finite_are_refused(encoded):
    with pytest.raises(UserError, match="finite"):
        with_pca(encoded[0], encoded[2] / 0, 4)
