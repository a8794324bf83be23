import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from contrastive.data import Folder, decoded, load_data, read_image
from contrastive.data.cache import Entry
from contrastive.errors import UserError

NAMES = [f"{number:02}.png" for number in range(40)]


@pytest.fixture
def load(tmp_path):
    def go(root, cache="auto", image_size=8):
        options = {"image_size": image_size, "cache": cache, "cache_dir": tmp_path / "cache"}
        return load_data(Folder(root), **options).train

    return go


@pytest.fixture
def builds(monkeypatch):
    """Gains an entry each time a disk cache is written."""
    calls, write = [], Entry.write_records
    monkeypatch.setattr(Entry, "write_records", lambda *args: calls.append(1) or write(*args))
    return calls


def everything(images):
    return images[torch.arange(len(images))]


@pytest.mark.parametrize("kind", ["memory", "disk", "none"])
def test_small_images_of_one_shape_are_kept_as_they_are(make_images, load, kind):
    root = make_images(*NAMES, size=(10, 5))
    images = load(root, kind)
    assert (images.column.in_memory, images.column.streamed) == (kind == "memory", kind == "none")
    subset = pickle.loads(pickle.dumps(images.subset(torch.tensor([30, 2, 17]))))
    batch = subset[torch.tensor([2, 0])]
    assert torch.equal(
        batch.items.pixels, torch.stack([read_image(root / NAMES[i]) for i in (17, 30)])
    )
    assert (batch.ids.tolist(), batch.items.aspect.tolist()) == ([2, 0], [2, 2])
    assert everything(images.subset([])).items.pixels.shape == (0, 3, 5, 10)


@pytest.mark.parametrize("kind", ["memory", "disk", "none"])
def test_one_odd_image_changes_the_shape_of_all(make_images, load, kind):
    root = make_images(*NAMES, mode="L")
    assert everything(load(root, kind)).items.pixels.shape == (40, 1, 8, 8)
    Image.new("RGB", (60, 20), (200, 100, 50)).save(root / NAMES[1])
    batch = everything(load(root, kind))
    assert batch.items.pixels.shape == (40, 3, 12, 12)
    assert batch.items.pixels[1, :, 5, 5].tolist() == [200, 100, 50]
    assert batch.items.aspect[:3].tolist() == [1, 3, 1]


def test_the_square_is_no_larger_than_the_largest_picture(make_images, load):
    make_images("a.png", size=(9, 4))
    assert everything(load(make_images("b.png"), image_size=224)).items.pixels.shape == (2, 3, 9, 9)


def test_stretching_is_antialiased(make_images, load):
    root = make_images("a.png", size=(200, 100))
    expected = Image.open(root / "a.png").resize((12, 12), Image.Resampling.BILINEAR)
    expected = torch.tensor(list(expected.tobytes())).view(12, 12, 3).permute(2, 0, 1)
    assert (everything(load(root)).items.pixels[0] - expected).abs().max() <= 1


def test_workers_read_the_disk_cache(make_images, load):
    images = load(make_images(*NAMES), "disk")
    loader = DataLoader(images, batch_size=None, sampler=torch.arange(40).split(4), num_workers=1)
    assert torch.equal(
        torch.cat([batch.items.pixels for batch in loader]), everything(images).items.pixels
    )


def test_the_disk_cache_follows_the_files(make_images, load, builds, tmp_path):
    root = make_images("a.bmp", "b.bmp")
    first = load(root, "disk")
    before = everything(load(root, "disk")).items.pixels
    assert len(builds) == 1

    old = (root / "a.bmp").stat()
    shutil.copyfile(root / "b.bmp", root / "new")
    os.utime(root / "new", ns=(old.st_atime_ns, old.st_mtime_ns))
    (root / "new").replace(root / "a.bmp")
    assert torch.equal(everything(load(root, "disk")).items.pixels[0], before[1])
    assert len(load(make_images("c.bmp"), "disk")) == 3
    (root / "a.bmp").unlink()
    assert len(load(root, "disk")) == 2

    load(root.rename(tmp_path / "moved"), "disk")
    assert len(list(tmp_path.rglob("*.records"))) == 1
    assert torch.equal(everything(first).items.pixels, before)  # a run in progress is not disturbed


@pytest.mark.parametrize("suffix", ["records", "npz"])
def test_a_damaged_cache_is_rebuilt(make_images, load, tmp_path, suffix):
    root = make_images("a.png")
    load(root, "disk")
    os.truncate(next(tmp_path.rglob(f"*.{suffix}")), 50)
    assert torch.equal(everything(load(root, "disk")).items.pixels[0], read_image(root / "a.png"))


def test_callers_at_once_build_one_cache(make_images, load, builds):
    root = make_images(*NAMES)
    with ThreadPoolExecutor(3) as pool:
        sizes = list(pool.map(lambda _: len(load(root, "disk")), range(3)))
    assert (sizes, len(builds)) == ([40] * 3, 1)


def test_many_small_images_are_decoded_once_across_runs(make_images, load, builds, monkeypatch):
    monkeypatch.setattr(decoded, "MANY_ITEMS", 10)
    root = make_images(*NAMES)
    assert load(root).column.in_memory and load(root).column.in_memory
    assert len(builds) == 1


def test_auto_uses_the_disk_only_if_it_has_room(make_images, load, monkeypatch):
    monkeypatch.setattr(decoded, "MEMORY_BYTES", 100)
    images = load(make_images("a.png"))
    assert not images.column.in_memory and not images.column.streamed
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    root = make_images("b.png")
    assert load(root).column.streamed
    with pytest.raises(UserError, match=r"data\.cache_dir"):
        load(root, "disk")


@pytest.mark.parametrize("kind", ["memory", "disk", "none"])
def test_large_pictures_are_the_same_in_their_own_layout(make_images, load, kind):
    root = make_images("a.png", "b.png", size=(200, 20))
    pixels = load(root, kind, image_size=224)[[1, 0]].items.pixels
    assert pixels.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(pixels, torch.stack([read_image(root / f"{name}.png") for name in "ba"]))


@pytest.mark.parametrize("cache", ["disk", "none"])
def test_only_its_owner_can_read_the_cache(make_images, load, tmp_path, monkeypatch, cache):
    monkeypatch.setattr(decoded, "MANY_ITEMS", 1)
    load(make_images("a.png"), cache)
    paths = [path for path in (tmp_path / "cache").rglob("*") if path.suffix != ".lock"]
    assert len(paths) > 1 and not any(path.stat().st_mode & 0o077 for path in paths)
