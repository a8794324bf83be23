"""Whatever is deleted or replaced, the user's own files stay, and so do the ids' own vectors."""

import io
import json
import resource
import shutil

import pytest
import torch
from safetensors.torch import save_file

from contrastive.cli.main import main
from contrastive.data import Folder, load_data
from contrastive.data.cache import Entry
from contrastive.encoders import IdEncoder
from contrastive.errors import UserError
from contrastive.runs.checkpoints import write_checkpoint
from contrastive.runs.outputs import MARKER, exported_folder
from tests import runs
from tests.tiny_models import tiny_model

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


def test_an_export_replaces_only_what_an_export_wrote(tmp_path):
    export(tmp_path / "model", FIRST)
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
        (export_as_released, {"model.safetensors": "trained further"}),
    ],
)
def test_an_export_refuses_to_replace_what_has_changed(tmp_path, earlier, change):
    earlier(tmp_path, FIRST)
    write(tmp_path, change)
    with pytest.raises(UserError, match=r"changed since|did not write"):
        export(tmp_path, SECOND)
    assert read(tmp_path) == FIRST | change


def test_a_folder_is_replaced_only_by_the_command_that_wrote_it_and_never_as_its_input(tmp_path):
    export(tmp_path / "model", FIRST)
    with exported_folder(tmp_path / "mined", "mine") as new:
        write(new, {"train.jsonl": "rows"})
    for name, command, inputs, cause in [
        ("model", "mine", [], "not an earlier output"),
        ("mined", "export", [], "not an earlier output"),
        ("model", "export", [tmp_path / "mined/../model"], "input"),
        ("mined", "mine", [tmp_path / "mined/train.jsonl"], "input"),
        ("mined", "mine", [tmp_path], "input"),
    ]:
        with pytest.raises(UserError, match=cause):
            exported_folder(tmp_path / name, command, inputs).__enter__()
    assert (read(tmp_path / "model"), read(tmp_path / "mined")) == (FIRST, {"train.jsonl": "rows"})


def test_what_a_killed_export_left_does_not_block_the_retry(tmp_path):
    killed = exported_folder(tmp_path)
    write(killed.__enter__(), FIRST)
    export(tmp_path, SECOND)
    assert read(tmp_path) == SECOND


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), None])
def test_a_full_disk_is_a_message_and_keeps_the_earlier_export(tmp_path, error):
    export(tmp_path, FIRST)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match="Free some space"), exported_folder(tmp_path) as new:
        if error:
            raise error
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
            save_file({"table": torch.zeros(2**19)}, new / "model.safetensors")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read(tmp_path) == FIRST


@pytest.mark.parametrize("kind", ["bert", "clip"])
def test_an_exported_folder_has_the_usual_mode_and_no_local_path(tmp_path, kind):
    model, output = tiny_model(kind, tmp_path), tmp_path / "out"
    assert main(["export", f"model={model}", f"output={output}"]) == 0
    (usual := tmp_path / "usual").touch()
    files = [file for file in output.rglob("*") if file.is_file()]
    assert {file.stat().st_mode for file in files} == {usual.stat().st_mode}
    assert not [file for file in files if tmp_path.name.encode() in file.read_bytes()]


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
    gone = Entry(tmp_path / "decoded", "key", origin=tmp_path / "gone")
    with gone.locked():
        gone.save(gone.write_records([b"0"])[1])
    mine = {"trip/1.jpg": "mine", "trip.npz": "mine", f"{'f' * 24}.npz": "mine"}
    write(tmp_path / "decoded", mine)
    load_data(Folder(tmp_path / "photos"), image_size=8, cache="disk", cache_dir=tmp_path)
    assert all((tmp_path / "decoded" / name).exists() for name in mine)
    assert not gone.path.exists() and len(list(tmp_path.rglob("*.records"))) == 1


def test_saved_vectors_go_to_their_own_ids():
    trained, file = IdEncoder(["c", "a", "b"], 4), io.BytesIO()
    torch.save(torch.nn.Sequential(trained).state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    torch.nn.Sequential(rebuilt := IdEncoder(["a", "b", "c"], 4)).load_state_dict(state)
    assert rebuilt(["a", "b", "c"]).equal(trained(["a", "b", "c"]))
    for others in (["a", "b", "d"], ["a", "b"]):
        with pytest.raises(UserError, match=r"other ids.*'c'"):
            torch.nn.Sequential(IdEncoder(others, 4)).load_state_dict(state)
