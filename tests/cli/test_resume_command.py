"""`contrastive resume RUN`, and resuming from a copy's config."""

import shutil
import sys

import pytest
import torch
import yaml
from PIL import Image

from contrastive.cli.main import main
from tests import runs
from tests.pairs import tables
from tests.runs import assert_same_state, checkpoint, photo_folder, train

ON = "trainer.max_steps=-1"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A project with a whole run and a stopped one, whose paths are all relative."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("made"))
        data = runs.npz_data(folder)[0], "data.root=images.npz"
        assert runs.train("whole", *data) == 0
        assert runs.train("runs/a", *data, "trainer.max_steps=3") == 0
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made / "runs" / "a", tmp_path / "John's copy")


def resume(run, *words):
    return main(["resume", str(run), *words])


def edit(run, **changes):
    settings = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(settings | changes, sort_keys=False))


def test_a_copy_resumes_from_another_working_folder(made, copy, capsys):
    assert resume(copy, "trainer.max_steps=5") == 0
    assert resume(copy) == 0 and "add trainer.max_steps=-1" in capsys.readouterr().out
    (copy / "config.yaml").unlink()
    assert resume(copy, ON, "logger=none", "callbacks=lr_monitor") == 0
    runs.assert_same_state(copy, made / "whole")
    now, original = runs.summary(copy), runs.summary(made / "runs" / "a")
    assert original["steps"] == 3 and now["command"].startswith(original["command"])
    assert original["choices"].items() <= now["choices"].items()


@pytest.mark.filterwarnings("ignore:The dirpath has changed")
def test_a_moved_project_trains_for_more_epochs(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(project)
        table = *tables.log_table(project)[1:], "data.root=log.jsonl"
        saver = "callbacks=model_checkpoint", "+callbacks.model_checkpoint.dirpath=runs/a/kept"
        assert tables.train("runs/a", *table, *saver, "trainer.max_steps=2") == 0
    run = project.rename(tmp_path / "moved") / "runs" / "a"
    assert resume(run, "epochs=3") == 0
    assert runs.checkpoint(run)["epochs_done"] == 3 and any((run / "kept").iterdir())
    assert not project.exists() and not any((tmp_path / "elsewhere").iterdir())


def test_the_data_may_be_named_anew_but_not_changed(copy, tmp_path, capsys):
    assert resume(copy, runs.npz_data(tmp_path, seed=1)[1]) == 1
    assert "the data has changed" in capsys.readouterr().err
    assert resume(copy, runs.npz_data(tmp_path)[1]) == 0


@pytest.mark.parametrize(
    ("word", "message"),
    [("seed=1", "seed was 0"), ("head=nce", "its own head"), ("run_dir=b", "its own folder")],
)
def test_what_would_make_it_another_run_is_refused(copy, capsys, word, message):
    assert resume(copy, word) == 1
    assert message in capsys.readouterr().err


def test_a_folder_without_a_run_is_named(tmp_path, capsys):
    assert resume(tmp_path) == 1 and "holds no run" in capsys.readouterr().err
    assert main(["resume"]) == 1 and "RUN" in capsys.readouterr().err


def test_a_run_chooses_no_code_unless_the_user_allows_it(copy, tmp_path, capsys):
    planted = {"_target_": "os.mkdir", "path": str(tmp_path / "planted")}
    hidden = f"${{oc.create:{{_target_: os.mkdir, path: '{planted['path']}'}}}}"
    for callbacks in ({"a": planted}, {"a": [hidden]}):
        edit(copy, callbacks=callbacks)
        assert resume(copy) == 1 and "--trust" in capsys.readouterr().err
    logging = {"version": 1, "filters": {"a": {"()": "os.mkdir", "path": planted["path"]}}}
    edit(copy, callbacks={}, hydra={"job_logging": logging}, defaults=["missing"])
    assert resume(copy) == 0 and not (tmp_path / "planted").exists()
    assert str(tmp_path / "elsewhere") not in sys.path

    edit(copy, callbacks={"a": {"_target_": "tests.runs.Poison", "step": 99}})
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "poison.yaml").write_text("_target_: tests.runs.Poison\n")
    assert resume(copy) == 1 and resume(copy, "--config-dir", str(tmp_path / "conf")) == 0


def test_a_copys_config_resumes_the_copy(made, copy, monkeypatch):
    monkeypatch.chdir(made)
    flags = "--config-path", str(copy), "--config-name", "config"
    assert main(["train", *flags, ON]) == 1
    assert main(["train", *flags, ON, "resume=true"]) == 0
    runs.assert_same_state(copy, made / "whole")
    assert runs.checkpoint(made / "runs" / "a")["global_step"] == 3


def test_a_run_resumes_without_the_files_that_its_release_skipped(tmp_path, capsys):
    """A run of today's, on files that the first release reads too, stands in for one of that."""
    data, run = photo_folder(tmp_path / "photos"), tmp_path / "run"
    (tmp_path / "photos/cat/deep.tif").write_bytes(b"unreadable, for now")
    assert train(tmp_path / "whole", *data) == train(run, *data, "trainer.max_steps=2") == 0
    saved = checkpoint(run) | {"format_version": 1}
    torch.save(saved, run / "checkpoints" / "last.ckpt")
    (tmp_path / "photos/fox").mkdir()
    for name in ("cat/deep.tif", "dog/new.jp2", "fox/new.jp2"):
        Image.new("RGB", (40, 40)).save(tmp_path / "photos" / name)
    for steps in (4, -1):
        assert main(["resume", str(run), f"trainer.max_steps={steps}"]) == 0
        assert "could not read: cat/deep.tif, dog/new.jp2" in capsys.readouterr().out
    assert_same_state(run, tmp_path / "whole")
