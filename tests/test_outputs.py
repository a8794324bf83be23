import json
import os
import shutil
from pathlib import Path

import pytest

from contrastive.errors import UserError
from contrastive.runs.outputs import Output, check_run_folder, kind_of_run

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def make_run(name, kind):
    Path(name).mkdir(parents=True)
    Path(name, "summary.json").write_text(json.dumps({"format_version": 1, "kind": kind}))
    return Path(name)


@pytest.mark.parametrize(
    "spelling", ["a.npz", "./a.npz", "~/a.npz", "new/../a.npz", "soft.npz", "hard.npz", "up/a.npz"]
)
def test_an_input_is_never_an_output(spelling):
    Output(Path("a.npz"), "embed").write(b"vectors")
    Path("soft.npz").symlink_to("a.npz")
    Path("up").symlink_to(".")
    os.link("a.npz", "hard.npz")
    for output, given in [(spelling, "a.npz"), ("a.npz", spelling)]:
        assert "input" in Output(Path(output), "embed", [None, "missing.npz", given]).obstacle()


def test_a_file_is_replaced_only_while_it_is_what_this_command_wrote():
    output = Output(file := Path("new/labels.csv"), "predict")
    for number in range(70):
        output.write(f"version {number}")
    assert len(list(Path("new").iterdir())) == 2  # with its receipt
    assert "not an earlier output" in Output(file, "search").obstacle()
    assert Output(shutil.copytree("new", Path("moved")) / file.name, "predict").obstacle() is None
    with pytest.raises(UserError, match="has changed since"), output.staged() as new:
        new.write_text("version 70")
        file.write_text("corrected during the work")
    output.remove()
    assert file.read_text() == "corrected during the work"


def test_a_header_or_a_format_proves_nothing():
    Path("a.csv").write_text("user,item,score\nann,film,5\n")
    shutil.copy(FIXTURES / "encoder_v1.safetensors", ".")
    os.mkfifo("pipe.npz")
    for path in Path().iterdir():
        assert "not an earlier output" in Output(Path("new/..", path), "recommend").obstacle()
    Path("empty.csv").touch()
    Output(Path("empty.csv"), "recommend").check()


def test_tables_in_a_data_folder_are_inputs():
    for folder in Path("log"), make_run("run", "train"):
        for name in "train.csv", "views.png":
            (output := Output(folder / name, "any", [folder])).write("ours")
            assert bool(output.obstacle()) == (output.path == Path("log/train.csv"))


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "metrics.csv", "report.html"])
def test_a_run_keeps_out_of_a_folder_where_it_would_replace_a_file(name):
    Path("notes.txt").write_text("mine")
    check_run_folder(Path(), "train")
    Path(name).write_text('{"seed": 1, "kind": "train"}')
    with pytest.raises(UserError, match=name):
        check_run_folder(Path("new/.."), "train")


def test_a_run_replaces_only_a_run_of_its_kind():
    assert kind_of_run(FIXTURES / "run_v1") == "train"
    folder = make_run("out", "probe")
    check_run_folder(folder, "probe", ["out/features.npz"])
    for kind in ("train", "density"):
        with pytest.raises(UserError, match="holds a probe run"):
            check_run_folder(folder, kind)


def test_a_run_that_was_killed_at_its_start_is_known_by_its_config():
    Path("out").mkdir()
    Path("out/config.yaml").write_text("run_dir: runs/out\nseed: 0\nlogger: {}\noptimizer: {}\n")
    check_run_folder(Path("out"), "train")
    with pytest.raises(UserError, match=r"config\.yaml"):
        check_run_folder(Path("out").rename("mine"), "train")


def test_a_run_keeps_out_of_its_input():
    (make_run("fit", "density") / "density.safetensors").touch()
    for model in ("fit", "~/fit/density.safetensors"):
        with pytest.raises(UserError, match="its own input"):
            check_run_folder(Path("fit"), "density", [model])
    Path("photos/cat").mkdir(parents=True)
    check_run_folder(Path("photos/cat"), "train", ["photos"])
    Path("photos/cat/1.png").touch()
    for folder in ("photos", "photos/cat"):
        with pytest.raises(UserError, match="another run_dir"):
            check_run_folder(Path(folder), "train", ["photos"])
