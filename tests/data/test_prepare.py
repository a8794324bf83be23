import json
import shutil

import pytest
import torch

from contrastive.data import Folder, load_data
from contrastive.errors import UserError

NAMES = [f"{name}/{number}.jpg" for name in "ab" for number in range(10)]


def load(root, **options):
    return load_data(Folder(root), **{"image_size": 8, **options})


def test_splits_are_described_and_recorded(make_images, capsys):
    data = load(make_images(*NAMES))
    assert [len(part) for part in (data.train, data.fit, data.validation, data.test)] == [
        16,
        14,
        2,
        4,
    ]
    assert torch.equal(
        data.train[data.validation_ids].items.pixels, data.validation[[0, 1]].items.pixels
    )
    assert not torch.isin(data.fit.rows, data.validation.rows).any()
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("held out", "a (8), b (8)", "data.labels=none"))
    assert "Subfolders count as classes" in printed  # embed prints this note without the classes
    record = json.loads(json.dumps(data.record()))
    assert [path[0] for path in record["splits"]["test"]["members"]] == [*"aabb"]


def test_a_validation_folder_is_not_part_of_train(make_images):
    data = load(make_images("train/a/1.png", "train/b/1.png", "val/b/1.png", "test/a/1.png"))
    assert (len(data.fit), len(data.validation_ids), data.validation.labels.tolist()) == (2, 0, [1])


@pytest.mark.parametrize("cache", ["memory", "disk", "none"])
def test_bad_files_are_named_counted_and_skipped(make_images, capsys, cache):
    root = make_images("cut.jpg", "good.jpg", "nice.jpg", size=(64, 64))
    whole = (root / "cut.jpg").read_bytes()
    (root / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (root / "empty.jpg").touch()
    for _ in range(2):  # the second time from the cache, if there is one
        data = load(root, cache=cache)
        printed = capsys.readouterr().out
        assert all(words in printed for words in ("2 of 4", "cut.jpg", "empty.jpg"))
        assert data.train[[0, 1]].items.pixels.flatten(1).any(1).all()
        assert list(data.record()["skipped"]) == ["cut.jpg", "empty.jpg"]


def test_too_many_bad_files_stop_the_run(make_images):
    root = make_images(*NAMES)
    for name in NAMES[:4]:
        (root / name).write_bytes(b"")
    with pytest.raises(UserError, match=r"(?s)4 of 20.*a/0\.jpg.*max_unreadable"):
        load(root)
    assert len(load(root, max_unreadable=0.2).skipped) == 4
    for name in NAMES:
        (root / name).write_bytes(b"")
    with pytest.raises(UserError, match="nothing to train on"):
        load(root, max_unreadable=1)


def test_the_fingerprint_follows_the_content_alone(make_images, tmp_path):
    root = make_images(*NAMES)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    first = load(root).fingerprint
    assert load(copy, cache="disk").fingerprint == load(root, image_size=4).fingerprint == first
    assert load(root, split_seed=1).fingerprint != first
    (root / "b/0.jpg").rename(root / "a/99.jpg")
    assert load(root).fingerprint != first
    shutil.copyfile(copy / NAMES[0], copy / NAMES[1])
    assert load(copy).fingerprint != first


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("image_size", 0),
        ("test_fraction", 20),
        ("validation_fraction", -0.1),
        ("max_unreadable", "all"),
        ("cache", "ram"),
    ],
)
def test_bad_options_are_named(make_images, option, value):
    with pytest.raises(UserError, match=f"data.{option}"):
        load(make_images("a.png"), **{option: value})
