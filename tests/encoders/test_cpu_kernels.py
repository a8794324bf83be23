"""The CPU's dropout and attention against their definitions."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from contrastive.models import cpu_kernels


@pytest.mark.parametrize("p", [0.1, 0.75])
def test_dropout_drops_each_value_independently_and_keeps_the_mean(p):
    x = torch.ones(50_001, 7, requires_grad=True)
    y = cpu_kernels.dropout(x, p)
    torch.testing.assert_close(y.unique(), torch.tensor([0, 1 / (1 - p)]), atol=1e-4, rtol=0)
    torch.testing.assert_close((y == 0).float().mean(0), torch.full((7,), p), atol=0.01, rtol=0)
    torch.testing.assert_close(y.T.corrcoef(), torch.eye(7), atol=0.02, rtol=0)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("mask", ["none", "bool", "float"])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_torchs_in_value_and_gradient(mask, causal):
    inputs = [torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    masks = {"bool": torch.arange(5).expand(5, 5) < 3, "float": torch.randn(5, 5).double()}
    options = {"is_causal": True} if causal else {"attn_mask": masks.get(mask), "scale": 0.3}
    expected = scaled_dot_product_attention(*inputs, **options)
    # Autocast chooses the replacement, and leaves float64 as it is.
    with torch.autocast("cpu"), cpu_kernels.cpu_kernels(torch.nn.Identity(), inputs[0]):
        found = scaled_dot_product_attention(*inputs, **options)
    assert causal or type(found.grad_fn) is not type(expected.grad_fn)
    results = [[y, *torch.autograd.grad(y.sin().sum(), inputs)] for y in (found, expected)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("queries", [None, 1])
def test_frozen_attention_gives_the_same_result_without_a_product_for_each_token(queries):
    layer = torch.nn.MultiheadAttention(8, 2, batch_first=True).requires_grad_(False)
    x = torch.randn(3, 5, 8)
    asked = x if queries is None else torch.randn(3, queries, 8)

    def run():
        with torch.profiler.profile() as profile:
            result = layer(asked, x, x, need_weights=False)[0]
        return result, sum(event.name == "aten::bmm" for event in profile.events())

    expected, _ = run()
    cpu_kernels.lay_out_attention(layer)
    result, batched_products = run()
    torch.testing.assert_close(result, expected)
    assert batched_products == 0
