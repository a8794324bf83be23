"""`contrastive predict`, after `train` and after `probe`."""

import csv
import shutil

import numpy as np
import pytest

from contrastive.cli.main import main
from contrastive.data import Folder, load_data
from tests.runs import QUIET, ROOT, noise_images, own_encoder, photo_folder, summary, train

PROBE = ROOT / "tests" / "fixtures" / "probe_v1.safetensors"


def predict(checkpoint, output, *overrides):
    return main(["predict", f"checkpoint={checkpoint}", f"output={output}", *overrides])


def rows_of(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def accuracy_on_test(labels, fraction=0.2):
    data = load_data(Folder(labels.with_name("photos")), image_size=8, test_fraction=fraction)
    members = data.record()["splits"]["test"]["members"]
    found = {row["path"]: row["label"] for row in rows_of(labels)}
    return sum(found[path] == path.split("/")[0] for path in members) / len(members)


@pytest.fixture
def photos(tmp_path):
    """Classes 0 and 3 have one tint, so that a probe makes mistakes."""
    return photo_folder(tmp_path / "photos", ("007", "cat", "dog", "fox"), each=12)


def test_a_training_run_labels_its_test_split_as_its_probe_did(photos, tmp_path, capsys):
    run, labels = tmp_path / "run", tmp_path / "labels.csv"
    own = own_encoder(tmp_path)
    assert train(run, *photos, *own, "trainer.max_steps=1", "data.test_fraction=0.5") == 0
    (tmp_path / "photos" / "cat" / "broken.png").write_bytes(b"no image")
    assert predict(run, labels, *own) == 0
    assert list(rows_of(labels)[0]) == ["path", "label", "confidence"]
    assert len(rows_of(labels)) == 48
    assert all(0.25 <= float(row["confidence"]) <= 1 for row in rows_of(labels))
    assert accuracy_on_test(labels, 0.5) == summary(run)["linear_top1"] < 1
    said = capsys.readouterr().out
    assert "broken.png" in said and "confidences are rough" in said and "24 labelled" in said
    assert predict(run / "checkpoints" / "last.ckpt", labels, *own) == 0  # and replaces its own


def test_a_released_run_is_told_to_probe_and_then_predicts(photos, tmp_path, capsys):
    old = shutil.copytree(PROBE.with_name("run_v1"), tmp_path / "old")
    probed, labels = tmp_path / "probed", tmp_path / "labels.csv"
    assert predict(old, labels, *photos) == 1
    assert f"`contrastive probe checkpoint={old} " in capsys.readouterr().err
    assert main(["probe", f"checkpoint={old}", *photos, *QUIET, f"run_dir={probed}"]) == 0
    shutil.rmtree(old)
    assert predict(probed, labels, *photos) == 0
    assert accuracy_on_test(labels) == summary(probed)["linear_top1"]
    assert main(["embed", f"checkpoint={probed}", *photos, f"output={tmp_path}/a.npz"]) == 0

    unlabelled = ["data.labels=none", *QUIET, f"run_dir={probed}"]
    assert main(["probe", f"checkpoint={PROBE}", *photos, *unlabelled]) == 0
    assert not (probed / "probe.safetensors").exists()


def test_images_without_files_go_by_their_position(tmp_path):
    np.savez(tmp_path / "new.npz", images=noise_images(3))
    assert predict(PROBE, tmp_path / "a.csv", "data=npz", f"data.root={tmp_path}/new.npz") == 0
    assert [row["path"] for row in rows_of(tmp_path / "a.csv")] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("output", "theirs", "message"),
    [
        ("list.csv", "list.csv", "also this command's input"),
        ("notes.csv", "notes.csv", "not an earlier output"),
        ("index.csv", "index.html", "not an earlier output"),
        ("labels.txt", "labels.txt", "must end in .csv"),
    ],
)
def test_no_other_file_is_overwritten(output, theirs, message, tmp_path, capsys):
    (tmp_path / theirs).write_text("path\nmine.png\n")
    assert predict(PROBE, tmp_path / output, "data=csv", f"data.root={tmp_path}/list.csv") == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / theirs).read_text() == "path\nmine.png\n"


def test_a_runs_report_is_not_overwritten(tmp_path, capsys):
    run = shutil.copytree(PROBE.with_name("run_v1"), tmp_path / "run")
    assert predict(PROBE, run / "report.csv", "data=digits") == 1
    assert "belongs to the run" in capsys.readouterr().err
