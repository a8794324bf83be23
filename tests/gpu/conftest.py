"""These tests need a real GPU. `make test-gpu` runs them, and `make test` does not."""

import pytest
import torch


@pytest.fixture(autouse=True)
def exact_convolutions():
    """cuDNN rounds to TF32 unless told not to, which would hide small faults."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def pytest_configure():
    if not torch.cuda.is_available():
        raise pytest.UsageError("These tests need a CUDA GPU, and torch finds none here.")
