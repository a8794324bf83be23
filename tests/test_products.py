"""Matrix products against numpy's in float64."""

import itertools

import pytest
import torch

from contrastive.runtime.products import add_product, product

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "strided": lambda x: x.repeat_interleave(2, dim=1)[:, ::2],
    "offset": lambda x: torch.cat([x, x])[len(x) :],
}


@pytest.mark.parametrize("shape", [(3, 4, 5), (301, 257, 67), (9, 2001, 300), (1, 2100, 2100)])
def test_products_have_float32s_digits_in_every_layout(shape):
    rows, inner, columns = shape
    a, b = torch.randn(rows, inner), torch.randn(inner, columns)
    expected = torch.from_numpy(a.double().numpy() @ b.double().numpy()).float()
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        found = product(left(a), right(b), torch.empty(rows, columns))
        assert found.is_contiguous()
        torch.testing.assert_close(found, expected, atol=5e-4, rtol=1e-5)
        total = torch.ones(rows, columns)
        add_product(total, left(a), right(b))
        torch.testing.assert_close(total, expected + 1, atol=5e-4, rtol=1e-5)


def test_a_product_keeps_a_gradient_that_is_asked_for():
    a, b = torch.randn(200, 200, requires_grad=True), torch.randn(200, 200)
    (gradient,) = torch.autograd.grad(product(a, b).sum(), a)
    torch.testing.assert_close(gradient, b.sum(1).expand(200, -1), atol=1e-4, rtol=1e-5)
