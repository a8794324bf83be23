import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

from contrastive.data import TorchDataset, decoded, load_data
from contrastive.errors import UserError

PIXELS = torch.arange(90, dtype=torch.uint8).view(3, 6, 5)
ARRAY = PIXELS.permute(1, 2, 0).numpy()


@pytest.mark.parametrize("image", [PIXELS, PIXELS / 255, ARRAY, Image.fromarray(ARRAY)])
@pytest.mark.parametrize("label", [7, "7", np.int32(7), torch.tensor([7])])
def test_kinds_of_item(image, label):
    source = TorchDataset([image, (image, label)])
    assert (source.labels.tolist(), source.classes) == ([-1, 0], ["7"])
    assert torch.equal(source.column.decoder.read(0), PIXELS) and torch.equal(
        source.column.decoder.read(1), PIXELS
    )


def test_a_bare_dataset_is_wrapped():
    dataset = TensorDataset(torch.rand(20, 6, 6), torch.arange(20) % 2)
    data = load_data(dataset, image_size=6)
    assert (len(data.train), len(data.test), data.classes) == (16, 4, ["0", "1"])
    assert isinstance(data.table, TorchDataset)
    assert TorchDataset(dataset, labels="none").labels.max() == -1


def test_a_test_dataset_class_names_and_a_bad_file(make_images):
    root = make_images("train/a/1.png", "train/b/1.png", "test/a/1.png", "test/b/1.png")
    (root / "train/a/2.png").touch()
    source = TorchDataset(ImageFolder(root / "train"), ImageFolder(root / "test"))
    data = load_data(source, image_size=8)
    assert (data.classes, data.test.labels.tolist()) == (["a", "b"], [0, 1])
    assert list(data.skipped) == ["image 1"]


def test_a_large_dataset_is_streamed(monkeypatch):
    monkeypatch.setattr(decoded, "MEMORY_BYTES", 100)
    train = load_data([PIXELS] * 4, image_size=6).train
    assert train.column.streamed and torch.equal(train[[3]].items.pixels[0], PIXELS)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (iter([PIXELS]), "__len__"),
        ([{"photo": PIXELS}], "keys photo"),
        ([(PIXELS, {1: 2})], "dict for a label"),
        ([PIXELS / 45 - 1], "Normalize"),
        ([torch.rand(9)], "shape"),
    ],
)
def test_mistakes(dataset, message):
    with pytest.raises(UserError, match=message):
        load_data(dataset, image_size=6)
