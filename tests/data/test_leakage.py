"""Splits that keep groups whole, warn of copies, and hold when the data changes."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive.data import Folder, ImageTable, Npz, load_data
from contrastive.evaluation import knn_probe
from tests.data.test_splits import split as choose_splits
from tests.runs import noise_images

NAMES = [f"{name}/{number}.png" for name in "ab" for number in range(10)]


def load(source, **options):
    return load_data(source, image_size=8, **options)


def members(data, split="test"):
    return data.record()["splits"][split]["members"]


def test_patients_with_random_labels_score_chance_when_split_by_group(tmp_path):
    random, lines = np.random.default_rng(0), ["path,label,patient"]
    for patient, picture in enumerate(noise_images(100) // 2):
        label = random.integers(2)
        for i in range(8):
            noise = random.integers(0, 8, picture.shape, np.uint8)
            Image.fromarray(picture + noise).save(tmp_path / f"{patient}-{i}.bmp")
            lines.append(f"{patient}-{i}.bmp,{label},P{patient}")
    (tmp_path / "list.csv").write_text("\n".join(lines))

    def score(data):
        train, test = (part[range(len(part))] for part in (data.train, data.test))
        x, asked = (batch.items.pixels.flatten(1) - 64.0 for batch in (train, test))
        return knn_probe(x, train.labels, asked, test.labels)

    mixed = load(ImageTable(tmp_path / "list.csv"))
    assert score(mixed) == 1
    assert "data.columns.group=patient" in mixed.warnings[0]
    grouped = load(ImageTable(tmp_path / "list.csv", columns={"group": "patient"}))
    assert 0.25 < score(grouped) < 0.75
    assert (len(grouped.test), grouped.warnings) == (160, [])
    parts = grouped.fit, grouped.validation, grouped.test
    assert sum(len((part.rows // 8).unique()) for part in parts) == 100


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


def test_given_splits_that_cut_a_group_are_pointed_out(make_images):
    root = make_images("1.png", "2.png", "3.png")
    (root / "t.csv").write_text("path,split,who\n1.png,train,A\n2.png,test,a\n3.png,test,\n")
    data = load(ImageTable(root / "t.csv", columns={"group": "who"}))
    assert data.warnings[0].startswith("1 of the 2 test images share their group")


@pytest.mark.parametrize("cache", ["memory", "disk", "none"])
def test_a_test_folder_that_copies_train(make_images, cache, capsys):
    root = make_images(*(f"train/{name}" for name in NAMES))
    shutil.copytree(root / "train", root / "test")
    make_images("test/a/new.png")
    (warning,) = load(Folder(root), cache=cache).warnings
    assert warning.startswith("20 of the 21 test images have the same content")
    assert warning in capsys.readouterr().out


def test_a_file_listed_again_by_a_link_a_detour_or_in_another_format(make_images):
    root = make_images("x/1.png", "x/2.png")
    (root / "link.png").symlink_to("x/1.png")
    Image.open(root / "x/1.png").save(root / "1.bmp")
    tests = "".join(f"{path},test\n" for path in ("link.png", "x/../x/1.png", "1.bmp", "x/2.png"))
    (root / "t.csv").write_text("path,split\nx/1.png,train\n" + tests)
    assert load(ImageTable(root / "t.csv")).warnings[0].startswith("3 of the 4 test images")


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
    assert "1 of the run's 4" in load(Folder(root), recorded=record).warnings[0]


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
    assert "1 test images are left out" in data.warnings[0]
