import pytest
import torch

from tests.tiny_models import tiny_model


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    return tiny_model("bert", tmp_path_factory.mktemp("models"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
