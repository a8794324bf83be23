import gzip
import struct
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from torchvision import datasets

from contrastive.data import Digits, Torchvision
from contrastive.errors import UserError
from contrastive.modalities.image.sources import arrays as public


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def fail(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setattr(public, "DEBIAN_FASHION_MNIST", tmp_path / "debian")
    for dataset in (datasets.MNIST, datasets.CIFAR10, datasets.STL10):
        monkeypatch.setattr(dataset, "download", fail)


def write_fashion(folder):
    folder.mkdir(parents=True)
    for prefix, count in (("train", 3), ("t10k", 2)):
        images = struct.pack(">4I", 0x803, count, 2, 4) + bytes(range(8 * count))
        labels = struct.pack(">2I", 0x801, count) + bytes(range(count))
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def test_digits():
    digits = Digits()
    assert (
        len(digits),
        digits.column.decoder.read(0).shape,
        digits.column.decoder.pixels.max(),
    ) == (1797, (1, 8, 8), 255)
    assert digits.labels[:3].tolist() == [0, 1, 2]
    assert Digits(labels="none").labels.max() == -1


@pytest.mark.parametrize("place", ["root", "root/FashionMNIST/raw", "debian"])
def test_fashion_mnist_is_found(tmp_path, place):
    write_fashion(tmp_path / place)
    source = Torchvision("fashion_mnist", tmp_path / "root")
    assert source.labels.tolist() == [0, 1, 2, 0, 1]
    assert source.splits.tolist() == [0, 0, 0, 2, 2]
    assert source.column.decoder.read(1).tolist() == [[[8, 9, 10, 11], [12, 13, 14, 15]]]


def test_a_damaged_file_is_named(tmp_path):
    write_fashion(tmp_path / "root")
    (tmp_path / "root/t10k-labels-idx1-ubyte.gz").write_bytes(b"junk")
    with pytest.raises(UserError, match="t10k-labels"):
        Torchvision("fashion_mnist", tmp_path / "root")


@pytest.mark.parametrize("name", public.TORCHVISION_NAMES)
def test_a_failed_download(tmp_path, name):
    with pytest.raises(UserError, match=f"download {name}.*no network"):
        Torchvision(name, tmp_path)


def test_stl10_trains_on_its_unlabelled_images_too(monkeypatch, tmp_path):
    def stl10(root, split, download):
        labels = {"train+unlabeled": [1, -1, -1], "test": [0]}[split]
        images = np.zeros((len(labels), 3, 6, 6), np.uint8)
        return SimpleNamespace(data=images, labels=labels, classes=["a", "b"])

    monkeypatch.setattr(datasets, "STL10", stl10)
    source = Torchvision("stl10", tmp_path)
    assert (source.labels.tolist(), source.splits.tolist()) == ([1, -1, -1, 0], [0, 0, 0, 2])
