"""Splits that keep groups whole, know copies, and hold when the data changes."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive.data import Folder, ImageTable, Npz, load_data
from tests.data.test_splits import split as choose_splits
from tests.runs import noise_images

NAMES = [f"{name}/{number}.png" for name in "ab" for number in range(10)]


def load(source, **options):
    return load_data(source, image_size=8, **options)


def members(data, split="test"):
    return data.record()["splits"][split]["members"]


@pytest.mark.parametrize("seed", range(10))
def test_no_group_is_ever_cut(seed):
    random = torch.Generator().manual_seed(seed)
    groups = torch.randint(3 + 4 * seed, (200,), generator=random)
    labels = groups if seed % 2 else torch.randint(-1, 3, (200,), generator=random)
    splits = choose_splits(labels, seed=seed, groups=groups)
    fit = splits.train[~torch.isin(splits.train, splits.validation)]
    parts = [groups[rows].unique() for rows in (fit, splits.validation, splits.test)]
    assert all(map(len, parts))
    assert sum(map(len, parts)) == len(groups.unique())


def test_a_file_listed_again_by_a_link_a_detour_or_in_another_format(make_images):
    root = make_images("x/1.png", "x/2.png", *NAMES)
    (root / "link.png").symlink_to("x/1.png")
    Image.open(root / "x/1.png").save(root / "1.bmp")
    tests = [f"{path},a,test" for path in ("link.png", "x/../x/1.png", "1.bmp", "x/2.png")]
    lines = ["path,label,split", "x/1.png,a,train", *(f"{n},{n[0]},train" for n in NAMES), *tests]
    (root / "t.csv").write_text("\n".join(lines))
    data = load(ImageTable(root / "t.csv"))
    assert (data.train.rows.min(), data.test.relatives.sample_size(4)) == (1, 2)


def test_equal_checksums_alone_are_no_copy(make_images, monkeypatch):
    source = Folder(make_images(*NAMES))
    monkeypatch.setattr("contrastive.data.columns.Column.identities", torch.zeros(20).long())
    data = load(source, cache="none")
    assert (len(data.test), data.warnings) == (4, [])


def test_one_new_class_is_no_test_split(make_images):
    data = load(Folder(make_images("test/unknown/1.png", *(f"train/{name}" for name in NAMES))))
    assert all(path.startswith("train/") for path in members(data))
    assert (len(data.test), data.warnings) == (4, [])


@pytest.mark.parametrize("released", [False, True])
def test_recorded_splits_hold_when_files_come_and_go(make_images, released):
    root = make_images(*NAMES)
    before = load(Folder(root))
    record = json.loads(json.dumps(before.record()))
    if released:
        for split in record["splits"].values():
            split.pop("checksums", None)
    make_images("a/00.png")
    assert members(load(Folder(root))) != members(before)
    after = load(Folder(root), recorded=record)
    assert (members(after), len(after.train), after.warnings) == (members(before), 17, [])
    assert members(after, "validation") == members(before, "validation")
    (root / members(before)[0]).unlink()
    assert "1 of the run's 4" in load(Folder(root), recorded=record).notes[0]


def test_recorded_splits_follow_moved_files_and_pass_over_other_data(make_images, tmp_path):
    root = make_images(*NAMES)
    before = load(Folder(root))
    (root / "a").rename(root / "c")
    moved = load(Folder(root.rename(tmp_path / "moved")), recorded=before.record())
    assert set(members(moved)) == {path.replace("a/", "c/") for path in members(before)}
    other = Folder(make_images(*NAMES, "a/00.png", size=(6, 6)).rename(tmp_path / "other"))
    assert members(load(other, recorded=before.record())) == members(load(other))


def test_recorded_rows_of_an_array_are_found_by_content(tmp_path):
    images, labels, file = noise_images(21), np.arange(21) % 2, tmp_path / "a.npz"
    np.savez(file, images=images[1:], labels=labels[1:])
    before = load(Npz(file))
    np.savez(file, images=images, labels=labels)
    assert torch.equal(load(Npz(file), recorded=before.record()).test.rows, before.test.rows + 1)


def test_a_training_image_that_moves_to_the_test_folder_is_not_scored(make_images):
    root = make_images("test/a/x.png", *(f"train/{name}" for name in NAMES))
    record = load(Folder(root)).record()
    (root / "train/a/1.png").rename(root / "test/a/1.png")
    data = load(Folder(root), recorded=record)
    assert members(data) == ["test/a/x.png"]
    assert "1 test images are left out" in data.notes[-1]
