"""A measure that a user's loop calls under autocast has the value that it has outside."""

import pytest
import torch

from contrastive import evaluation


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_retrieval(dtype):
    vectors, rows = 1 + 0.05 * torch.randn(200, 16), torch.arange(200)
    plain = evaluation.label_retrieval(vectors, rows % 5)
    with torch.autocast("cpu", dtype):
        found = evaluation.retrieval_metrics(vectors, vectors, torch.stack([rows, rows], 1))
        assert evaluation.label_retrieval(vectors, rows % 5) == plain
        assert torch.is_autocast_enabled("cpu")
    assert found["hit_at_1"] == 1
