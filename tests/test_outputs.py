import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from contrastive.errors import UserError
from contrastive.reports import figures
from contrastive.runs.outputs import check_output, check_run_folder, kind_of_run

FIXTURES = Path(__file__).parent / "fixtures"
HEADER = ("query", "match", "similarity")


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
    np.savez("a.npz", embeddings=np.eye(2), paths=["a", "b"], root="")
    Path("soft.npz").symlink_to("a.npz")
    Path("up").symlink_to(".")
    os.link("a.npz", "hard.npz")
    check_output(Path(spelling), [None, "missing.npz"])
    for output, given in [(spelling, "a.npz"), ("a.npz", spelling)]:
        with pytest.raises(UserError, match="input"):
            check_output(Path(output), [given])


def test_earlier_outputs_may_be_replaced():
    Path("views.png").write_bytes(figures.views(np.zeros((1, 2, 4, 4, 3), np.uint8)))
    Path("hits.csv").write_text("query,match,similarity\na,b,1\n")
    Path("empty.onnx").touch()
    for path in ("views.png", "empty.onnx", "new.npz", FIXTURES / "encoder_v1.safetensors"):
        check_output(Path(path))
    check_output(Path("hits.csv"), header=HEADER)


def test_other_files_may_not():
    np.savez("a.npz", embeddings=np.eye(2))
    save_file({"weight": np.eye(2)}, "a.safetensors")
    Image.new("L", (4, 4)).save("a.png")
    Path("a.csv").write_text("query,match,similarity,checked\n")
    Path("a.onnx").write_bytes(b"model")
    os.mkfifo("pipe.npz")
    for path in [*Path().iterdir(), FIXTURES / "density_v1.safetensors"]:
        with pytest.raises(UserError, match="not an earlier output"):
            check_output(Path("new/..", path), header=HEADER if path.suffix == ".csv" else ())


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
    Path("out/config.yaml").write_text("run_dir: runs/out\nseed: 0\nlogger: {}\nhead: {}\n")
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
