import csv
import json

import numpy as np
import pytest
from PIL import Image

from contrastive.cli.main import main
from contrastive.density import NCEDensity

ROWS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
ROWS[5] = 9


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)


def density(*arguments):
    steps = [] if any(word.startswith("model=") for word in arguments) else ["max_steps=5"]
    return main(["density", *steps, "logger.mode=disabled", *arguments])


def read_scores(folder):
    heading, *rows = csv.reader((folder / "scores.csv").read_text().splitlines())
    return heading, [name for name, _ in rows], [float(score) for _, score in rows]


def test_images_are_ranked_and_shown_even_if_one_is_missing(tmp_path):
    root = tmp_path / "photos (1)"
    root.mkdir()
    paths = [f"é&{i}.png" for i in range(60)]
    for path in paths[:5] + paths[6:]:
        Image.new("RGB", (300, 200)).save(root / path)
    np.savez("features.npz", embeddings=ROWS, paths=paths, root=str(root))

    assert density("input=features.npz", "run_dir=out", "logger.mode=offline") == 0

    out = tmp_path / "out"
    heading, names, scores = read_scores(out)
    assert heading == ["path", "log_density"]
    assert names[0] == "é&5.png"
    assert scores == sorted(NCEDensity.load(out / "density.safetensors").score_samples(ROWS))
    summary = json.loads((out / "summary.json").read_text())
    expected = {"format_version": 1, "kind": "density", "status": "finished", "rows": 60}
    assert expected.items() <= summary.items()
    assert "1 of the page's 48 images" in summary["warnings"][-1]
    page = (out / "report.html").read_text()
    assert page.count("<img") == 1 + 47
    assert "é&amp;5.png" in page
    assert "density/held_out_loss" in (out / "metrics.csv").read_text()
    assert list(out.glob("wandb/offline-run-*"))


def test_a_saved_model_scores_new_rows(tmp_path, capsys):
    parts = "energy=gaussian", "density_noise=gaussian"
    assert density("input=rows.npy", "run_dir=fit", *parts) == 0
    np.save("new.npy", ROWS[4:6])
    assert density("input=new.npy", "model=fit", "run_dir=new") == 0

    _, names, scores = read_scores(tmp_path / "fit")
    expected = [scores[names.index(name)] for name in ("5", "4")]
    found = read_scores(tmp_path / "new")
    assert found == (["row", "log_density"], ["1", "0"], pytest.approx(expected, rel=1e-5))

    np.save("narrow.npy", ROWS[:, :2])
    assert density("input=narrow.npy", "model=fit/density.safetensors", "run_dir=narrow") != 0
    assert "but these have 2" in "".join(capsys.readouterr())
    assert not (tmp_path / "narrow").exists()


@pytest.mark.parametrize("other_encoder", [False, True])
def test_a_saved_model_warns_of_rows_from_another_encoder(tmp_path, other_encoder):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 8, 8))
    np.save("known.npy", random.normal(size=(400, 8)) @ first)
    np.save("new.npy", random.normal(size=(50, 8)) @ (second if other_encoder else first))
    assert density("input=known.npy", "run_dir=fit", "energy=gaussian") == 0
    assert density("input=new.npy", "model=fit", "run_dir=new") == 0
    warnings = json.loads((tmp_path / "new" / "summary.json").read_text())["warnings"]
    assert any("same encoder" in warning for warning in warnings) == other_encoder


def test_a_failed_fit_leaves_no_older_scores(tmp_path):
    assert density("input=rows.npy", "run_dir=out") == 0
    assert density("input=rows.npy", "run_dir=out", "energy=gaussian", "lr=1e30") != 0
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["status"] == "failed"
    assert not (tmp_path / "out" / "scores.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Add input=FILE"),
        (["input=absent.npy"], "Cannot read absent.npy"),
        (["input=text.npy"], "not a NumPy file"),
        (["input=objects.npy"], "holds Python objects"),
        (["input=other.npz"], "no array named embeddings"),
        (["input=uneven.npz"], "60 rows but 1 paths"),
        (["input=few.npy"], "at least 20 rows"),
        (["input=nan.npy"], "NaN"),
        (["input=rows.npy", "k=0"], "k must be"),
        (["input=rows.npy", "model=rows.npy"], "not a saved density"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(tmp_path, capsys, arguments, message):
    (tmp_path / "text.npy").write_text("1, 2, 3")
    np.save("objects.npy", np.array([{}]))
    np.savez("other.npz", images=ROWS)
    np.savez("uneven.npz", embeddings=ROWS, paths=["a.png"])
    np.save("few.npy", ROWS[:3])
    np.save("nan.npy", ROWS * np.nan)
    assert density(*arguments, "run_dir=out") != 0
    assert message in "".join(capsys.readouterr())
    assert not (tmp_path / "out").exists()
