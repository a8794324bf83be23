"""Whatever is deleted or replaced, the user's own files stay, and so do the ids' own vectors."""

import io
import json
import shutil

import pytest
import torch

from contrastive.data import Folder, load_data
from contrastive.encoders import IdEncoder
from contrastive.errors import UserError
from contrastive.runs.checkpoints import write_checkpoint
from contrastive.runs.outputs import MARKER, exported_folder
from tests import runs

FIRST = {"config.json": "1", "model.safetensors": "1", "2_Dense/model.safetensors": "1"}
SECOND = {"config.json": "2", "model.safetensors": "2", "1_Pooling/config.json": "2"}
MINE = dict.fromkeys(["README.md", ".git/HEAD", "run/config.json", "2_Dense/notes.txt"], "mine")
MINE["empty.txt"] = ""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MARKER)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def export(folder, files):
    with exported_folder(folder) as new:
        write(new, files)


def export_as_released(folder, files):
    write(folder, files | {MARKER: '{"format_version": 1, "started_from": "bert"}'})


@pytest.mark.parametrize("earlier", [export, export_as_released])
def test_an_export_replaces_only_what_an_export_wrote(tmp_path, earlier):
    earlier(tmp_path / "model", FIRST)
    write(tmp_path / "model", MINE)
    (tmp_path / "link").symlink_to(copy := shutil.copytree(tmp_path / "model", tmp_path / "copy"))
    for output, folder in [(tmp_path / "model",) * 2, (tmp_path / "link", copy)]:
        export(output, SECOND)
        assert read(folder) == SECOND | MINE
        export(output, FIRST)
        assert read(folder) == FIRST | MINE and not (folder / "1_Pooling").exists()


@pytest.mark.parametrize(
    ("earlier", "change"),
    [
        (export, {"model.safetensors": "trained further"}),
        (export, {"1_Pooling/config.json": "mine"}),
        (export, {"1_Pooling": "a file"}),
        (export_as_released, {"config_sentence_transformers.json": '{"__version__": {}}'}),
    ],
)
def test_an_export_refuses_to_replace_what_has_changed(tmp_path, earlier, change):
    earlier(tmp_path, FIRST)
    write(tmp_path, change)
    with pytest.raises(UserError, match="changed since"):
        export(tmp_path, SECOND)
    assert read(tmp_path) == FIRST | change


def test_a_marker_reaches_nothing_outside_its_folder(tmp_path):
    export(tmp_path / "other", FIRST)
    export(folder := tmp_path / "model", FIRST)
    (folder / "link").symlink_to(tmp_path / "other")
    marker = json.loads((folder / MARKER).read_text())
    for name in ("../other/config.json", "link/config.json"):
        marker["files"][name] = marker["files"]["config.json"]
    (folder / MARKER).write_text(json.dumps(marker))
    export(folder, SECOND)
    assert read(tmp_path / "other") == FIRST


def test_a_checkpoint_clears_away_only_unfinished_checkpoints(tmp_path):
    mine = {".notes.partial": "mine", ".old.ckpt.rclone.partial": "mine", ".a.npz.7.partial": "a"}
    write(tmp_path, mine | {".best.ckpt.123.partial": "half"})
    write_checkpoint({}, tmp_path / "last.ckpt")
    assert {path.name for path in tmp_path.iterdir()} == {*mine, "last.ckpt"}


def test_the_cache_clears_away_only_its_own_files(tmp_path):
    runs.photo_folder(tmp_path / "photos")
    gone = {"0123456789abcdef/origin": str(tmp_path / "gone"), "0123456789abcdef/v2-0.pixels": "0"}
    mine = {"trip/origin": "Lisbon", "trip/1.jpg": "mine", "fedcba9876543210/1.jpg": "mine"}
    write(tmp_path / "images", gone | mine | {"fedcba9876543210/origin": "Lisbon"})
    load_data(Folder(tmp_path / "photos"), image_size=8, cache="disk", cache_dir=tmp_path)
    assert all((tmp_path / "images" / name).exists() for name in mine)
    assert not (tmp_path / "images" / "0123456789abcdef").exists()


def test_saved_vectors_go_to_their_own_ids():
    trained, file = IdEncoder(["c", "a", "b"], 4), io.BytesIO()
    torch.save(torch.nn.Sequential(trained).state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    torch.nn.Sequential(rebuilt := IdEncoder(["a", "b", "c"], 4)).load_state_dict(state)
    assert rebuilt(["a", "b", "c"]).equal(trained(["a", "b", "c"]))
    for others in (["a", "b", "d"], ["a", "b"]):
        with pytest.raises(UserError, match=r"other ids.*'c'"):
            torch.nn.Sequential(IdEncoder(others, 4)).load_state_dict(state)
