"""Every decomposition copes with dead, constant and repeated features."""

import pytest
import torch

from contrastive.density.space import whitened_space
from contrastive.evaluation.geometry import singular_values
from contrastive.evaluation.linear import Regression, fit_discriminant
from contrastive.evaluation.principal import leading_axes

CPU = torch.device("cpu")


@pytest.mark.parametrize("rows", [100, 700])
@pytest.mark.parametrize("fault", ["dead", "constant", "repeated"])
@pytest.mark.parametrize("share", [0.6, 0.9, 0.97])
def test_decompositions_of_degenerate_features(rows, fault, share):
    x = (torch.randn(rows, 8) @ torch.randn(8, 256)).relu()
    x[:, torch.rand(256) < share] = {"dead": 0, "constant": 0.3, "repeated": x[:, :1].clone()}[
        fault
    ]
    largest = float(torch.linalg.svdvals(x.double())[0]) ** 2 / rows

    regression = Regression(x, 2, CPU)
    standardised = (x - regression.mean) / regression.scale.T
    rebuilt = regression.axes * regression.spread @ regression.axes.T
    torch.testing.assert_close(rebuilt, standardised.T @ standardised / rows, atol=1e-3, rtol=0)
    assert leading_axes(x, 64)[0].max() == pytest.approx(largest, rel=1e-3)
    assert singular_values(x)[0] ** 2 / rows == pytest.approx(largest, rel=1e-6)
    assert all(
        part.isfinite().all() for part in fit_discriminant(x, torch.arange(rows) % 2, 2, CPU)
    )
    assert whitened_space(x, 16, False)(x)[0].isfinite().all()
