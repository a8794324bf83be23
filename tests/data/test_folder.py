import numpy as np
import pytest

from contrastive.data import Folder, load_data
from contrastive.errors import UserError
from contrastive.reports import figures


def test_hidden_and_system_files_are_not_images(make_images):
    hidden = ["a/._1.jpg", ".ipynb_checkpoints/1.jpg", "a/.ipynb_checkpoints/1.jpg"]
    root = make_images("a/1.jpg", "b/1.JPG", "__MACOSX/a/1.jpg", *hidden)
    (root / "a/photo.CR2").touch()
    (root / "empty").mkdir()
    source = Folder(root)
    assert (source.paths, source.classes) == (["a/1.jpg", "b/1.JPG"], ["a", "b"])
    assert "1 .cr2" in source.notes[0]


@pytest.mark.parametrize(
    ("names", "classes", "labels", "splits"),
    [
        ("1 2", [], [-1, -1], [0, 0]),
        ("a/1 a/2", [], [-1, -1], [0, 0]),
        ("1 a/x/1 b/1", ["a", "b"], [-1, 0, 1], [0, 0, 0]),
        ("10/1 9/1", ["9", "10"], [1, 0], [0, 0]),
        ("zip/a/1 zip/b/1", ["a", "b"], [0, 1], [0, 0]),
        ("train/a/1 train/b/1", ["a", "b"], [0, 1], [0, 0]),
        ("bus/1 train/1", ["bus", "train"], [0, 1], [0, 0]),
        ("test/1 train/1", [], [-1, -1], [2, 0]),
        ("TEST/b/1 Train/a/1 Train/b/1 Valid/a/1", ["a", "b"], [1, 0, 1, 0], [2, 0, 0, 1]),
        ("a/1 b/1 test/b/1", ["a", "b"], [0, 1, 1], [0, 0, 2]),
        ("train/a/1 train/b/1 unlabeled/x/1", ["a", "b"], [0, 1, -1], [0, 0, 0]),
        ("preview train/a/1 train/b/1", ["a", "b"], [0, 1], [0, 0]),
        (
            "test/b/1 test/c/1 train/a/1 train/b/1 train/c/1",
            [*"abc"],
            [1, 2, 0, 1, 2],
            [2, 2, 0, 0, 0],
        ),
    ],
)
def test_layouts(make_images, names, classes, labels, splits):
    source = Folder(make_images(*(f"{name}.png" for name in names.split())))
    assert source.classes == classes
    assert source.labels.tolist() == labels
    assert source.splits.tolist() == splits


def test_a_class_that_train_lacks_comes_last_unless_it_is_misspelt(make_images):
    root = make_images("train/b/1.png", "train/c/1.png", "test/a/1.png")
    assert (Folder(root).classes, Folder(root).labels.tolist()) == ([*"bca"], [2, 0, 1])
    (root / "test/a").rename(root / "test/B")
    with pytest.raises(UserError, match="letter case: B"):
        Folder(root)
    assert Folder(root, labels="none").labels.tolist() == [-1, -1, -1]


def test_runs_and_pictures_of_views_are_never_data(make_images):
    root = make_images("a/views.png", "b/1.png", "runs/1/pictures/map.png", "b/out/x/y.png")
    for run in ("runs/1", "b/out"):
        (root / run / "summary.json").write_text('{"format_version": 1, "kind": "probe"}')
    (root / "a/summary.json").write_text('{"images": 1}')
    (root / "views.png").write_bytes(figures.views(np.zeros((1, 2, 4, 4, 3), np.uint8)))
    assert Folder(root).paths == ["a/views.png", "b/1.png"]
    with pytest.raises(UserError, match="Ignored run folders"):
        Folder(root / "runs/1")


def test_links_are_followed_but_not_in_circles(make_images):
    root = make_images("set/a/1.png", "elsewhere/1.png")
    (root / "set/b").symlink_to(root / "elsewhere")
    (root / "set/a/up").symlink_to(root)
    (root / "set/a/self").symlink_to(root / "set/a/self")
    assert Folder(root / "set").paths == ["a/1.png", "b/1.png"]


def test_home_is_expanded(make_images, monkeypatch):
    root = make_images("John's données (1)/1.png")
    monkeypatch.setenv("HOME", str(root))
    assert Folder("~/John's données (1)").root == root / "John's données (1)"


def test_mistakes(make_images, tmp_path):
    with pytest.raises(UserError, match="no images"):
        Folder(tmp_path)
    with pytest.raises(UserError, match=r"Set data\.root"):
        Folder(None)
    with pytest.raises(UserError, match="no folder"):
        Folder(tmp_path / "missing")
    root = make_images("test/1.png", "val/1.png")
    with pytest.raises(UserError, match="class folders"):
        Folder(root, labels="folders")
    with pytest.raises(UserError, match="auto, folders or none"):
        Folder(root, labels="off")
    with pytest.raises(UserError, match="no training images"):
        load_data(Folder(root), image_size=8)
