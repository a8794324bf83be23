"""What each release stored, as the writers in tests/fixtures recorded it."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from contrastive.cli.main import main
from contrastive.data.decoded import content_hash
from contrastive.evaluation import linear
from contrastive.runs import migrate as migrations
from tests.fixtures import write_release as release
from tests.runs import ROOT, checkpoint, curves, summary

FIXTURES = ROOT / "tests" / "fixtures"
SCORES = {"retrieval", "finetuned_top1", "linear_top1", "knn_top1", "five_shot_top1"}


def stored(*patterns):
    """Runs the test in a copy of a release's folder, for each `name` there that fits."""
    paths = sorted(path for pattern in patterns for path in FIXTURES.glob(pattern))
    names = [path.relative_to(FIXTURES).as_posix() for path in paths]
    names = [name.removesuffix("/end.json") for name in names if not name.endswith("/vectors.npz")]
    return pytest.mark.parametrize("name", names, indirect=True)


@pytest.fixture
def name(request, tmp_path, monkeypatch):
    folder, _, inside = request.param.partition("/")
    monkeypatch.chdir(shutil.copytree(FIXTURES / folder, tmp_path / folder))
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(linear, "FEWEST_TO_TUNE", 0)  # the recorded scores are of a probe so tuned
    return inside


def original(name):
    return FIXTURES / Path.cwd().name / name


def scores_of(node, prefix=""):
    """The scores in a summary, by dotted key, with the first releases' spelling made today's."""
    scores = {}
    for key, value in node.items():
        dotted = prefix + key.replace("image_to_image", "item_to_item")
        if isinstance(value, dict):
            scores |= scores_of(value, f"{dotted}.")
        elif isinstance(value, float) and SCORES & set(dotted.split(".")):
            scores[dotted] = value
    return scores


def assert_ends_as_released(weights, stopped):
    """The release's last weights are put in its checkpoint, to be migrated as any others are."""
    then = checkpoint(stopped)
    then["state_dict"] = load_file(stopped / "end.safetensors")
    migrations.migrate_checkpoint(then)
    assert weights.keys() == then["state_dict"].keys()
    for key, value in then["state_dict"].items():
        # Softmax ignores the bias of attention's keys, and BatchNorm any bias before it, so Adam
        # moves these by rounding errors alone, which differ between machines.
        has_bias_before_norm = stopped.name in ("vectors", "vector_items", "row_items")
        follows_bias = key.endswith(("bias", "running_mean", ".z")) or key.startswith("probe.")
        is_before_norm = has_bias_before_norm and follows_bias
        if not key.endswith("self.key.bias"):
            # Another engine alone moves such a bias by 3e-3, and the online probe on it by 2e-2.
            atol = (3e-2 if key == "probe.weight" else 5e-3) if is_before_norm else 2e-4
            torch.testing.assert_close(weights[key], value, rtol=2e-3, atol=atol, msg=key)


@stored("release_b676f1e/audio/end.json")
def test_a_run_on_sounds_resumes_though_a_decoder_gives_other_samples(name, monkeypatch):
    monkeypatch.setattr(
        "contrastive.modalities.audio.kind.content_hash", lambda x: content_hash(-x)
    )
    shutil.copy("clips/red/00.wav", "clips/red/new.wav")
    assert main(["resume", name, "trainer.max_steps=-1"]) == 1
    Path("clips/red/new.wav").unlink()
    assert main(["resume", name, "trainer.max_steps=-1"]) == 0


@stored("release_b676f1e/windows/end.json")
def test_a_run_on_windows_keeps_a_channel_that_looks_like_an_id(name, monkeypatch):
    monkeypatch.setattr(
        "contrastive.modalities.series.windows._codes", lambda found, *_: [*found][:1]
    )
    assert main(["resume", name, "trainer.max_steps=-1"]) == 0
    assert_ends_as_released(checkpoint(Path(name))["state_dict"], original(name))


@stored("release_b676f1e/texts/end.json")
def test_a_run_whose_library_has_renamed_its_weights_is_not_resumed(name, capsys):
    saved = checkpoint(Path(name))
    saved["state_dict"] = {k.replace(".query.", ".q."): v for k, v in saved["state_dict"].items()}
    torch.save(saved, Path(name, "checkpoints", "last.ckpt"))
    assert main(["resume", name, "trainer.max_steps=-1"]) == 1
    assert "another version of transformers" in capsys.readouterr().err


@pytest.mark.usefixtures("every_draw")
@pytest.mark.parametrize("way", ["command", "setting"])
@stored("*/*/end.json")
def test_a_run_stopped_in_mid_epoch_ends_and_scores_as_it_would_have(name, way):
    run, stopped = Path(name), original(name)
    if way == "command":
        words = ["resume", name, *(["--trust"] if name == "user" else [])]
    else:
        assert main(["report", name]) == 0 and name in (run / "report.html").read_text()
        words = [*shlex.split(summary(run)["command"])[1:], "resume=true", f"run_dir={name}"]
    assert main([*words, "trainer.max_steps=-1"]) == 0

    assert_ends_as_released(checkpoint(run)["state_dict"], stopped)
    then, now = json.loads((stopped / "end.json").read_text()), summary(run)
    assert {key.replace("_images", "_items") for key in then} <= now.keys()
    assert (now["steps"], now["run_id"]) == (then["steps"], summary(stopped)["run_id"])
    if "bm25" in now.get("baselines", {}):  # which stands for these two
        del then["baselines"]["most_popular"], then["baselines"]["chance"]
    scores = scores_of(then)
    assert scores and {k: scores_of(now)[k] for k in scores} == pytest.approx(scores, abs=0.012)
    if "label_free" in then:
        # The rows' features nearly coincide, so their drifting bias shows: by 3% between engines.
        tolerance = 0.04 if name == "row_items" else 0.01
        assert now["label_free"] == pytest.approx(then["label_free"], rel=tolerance)
    assert curves(run)[: release.STOP - 1] == curves(stopped)[: release.STOP - 1]
    if name == "user":
        notes = json.loads((run / "notebook.json").read_text())
        assert (notes["steps"], notes["status"], notes["exit"]) == ([*range(8, 16)], "finished", 0)


@stored("*/python")
def test_a_checkpoint_from_python_resumes_in_python(name):
    trainer = release.fit_in_python(ckpt_path=f"{name}/checkpoints/last.ckpt")
    assert_ends_as_released(trainer.lightning_module.state_dict(), original(name))


@stored("*/exports/*")
def test_an_export_gives_the_vectors_it_gave_and_so_does_a_new_one(name):
    export = Path(name).name
    then = np.load("exports/vectors.npz")[export]
    np.testing.assert_allclose(release.exported_vectors(export), then, atol=1e-5)
    shutil.rmtree("exports")
    Path("exports").mkdir()
    assert main(["export", *release.EXPORTS[export].split(), f"output={name}"]) == 0
    np.testing.assert_allclose(release.exported_vectors(export), then, atol=1e-5)


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


@stored("*/predicted*.csv")
def test_a_saved_probe_gives_the_labels_it_gave(name):
    release.predict(name, "today.csv")
    for now, then in zip(rows_of("today.csv"), rows_of(name), strict=True):
        assert float(now["confidence"]) == pytest.approx(float(then.pop("confidence")), abs=1e-3)
        assert then.items() <= now.items()


@stored("*/embeddings/*.npz")
def test_embed_gives_the_arrays_it_gave(name):
    release.embed(Path(name).stem, "today.npz")
    now, then = np.load("today.npz"), dict(np.load(name))
    np.testing.assert_allclose(now["embeddings"], then.pop("embeddings"), atol=1e-5)
    assert now["root"].item() == then.pop("root").item().replace(release.HOME, str(Path.cwd()))
    for key, array in then.items():
        np.testing.assert_array_equal(now[key], array, err_msg=key)


def move_root(name):
    """Point an embeddings file at this copy of its images."""
    arrays = dict(np.load(file := f"embeddings/{name}.npz"))
    root = arrays["root"].item().replace(release.HOME, str(Path.cwd()))
    np.savez(file, **arrays | {"root": np.array(root)})
    return arrays


@stored("*/embeddings")
@pytest.mark.parametrize(
    ("collection", "run", "query", "embedded_in", "item"),
    [
        ("images", "groups", "photos/04.png", "images", 4),
        ("films", "recommender", "u0", "users", 0),
        ("pictures", "captions", "a red cat", "captions", 0),
    ],
)
def test_search_finds_the_nearest_in_old_embeddings(
    name, collection, run, query, embedded_in, item
):
    arrays = move_root(collection)
    vectors = arrays["embeddings"] / np.linalg.norm(arrays["embeddings"], axis=1, keepdims=True)
    vector = np.load(f"embeddings/{embedded_in}.npz")["embeddings"][item]
    cosines = vectors @ vector / np.linalg.norm(vector)
    words = f"input=embeddings/{collection}.npz", f"checkpoint={run}", f"query={query}", "top=3"
    assert main(["search", *words, "trainer.accelerator=cpu"]) == 0
    hits = rows_of("hits.csv")
    assert hits[0]["match"].endswith(arrays["paths"][cosines.argmax()])
    found = [float(hit["similarity"]) for hit in hits]
    assert found == pytest.approx(np.sort(cosines)[:-4:-1], abs=1e-3)


@stored("*/embeddings/images.npz", "release_ad3f6d5/embeddings/x.npz")
def test_density_scores_old_embeddings(name):
    count = len(move_root(Path(name).stem)["embeddings"])
    words = f"input={name}", "dimensions=2", "max_steps=5", "logger=none"
    assert main(["density", *words, "run_dir=today"]) == 0
    assert len(rows_of("today/scores.csv")) == count


@stored("*/density")
def test_a_density_model_gives_the_scores_it_gave(name):
    move_root("x")
    words = "input=embeddings/x.npz", f"model={name}", "logger=none", "run_dir=today"
    assert main(["density", *words]) == 0
    now, then = (rows_of(f"{folder}/scores.csv") for folder in ("today", name))
    now, then = ([float(row["log_density"]) for row in rows] for rows in (now, then))
    assert now == pytest.approx(then, abs=1e-3)


@stored("release_ad3f6d5/python")
def test_a_subclass_resumes_though_its_release_left_its_weights_out(name, monkeypatch):
    class Mine(release.ContrastiveModule):
        def __init__(self, *parts, **named):
            super().__init__(*parts, **named)
            self.classifier, self.strict_loading = torch.nn.Linear(2, 2), False

    monkeypatch.setattr(release, "ContrastiveModule", Mine)
    module = release.fit_in_python(ckpt_path="python/checkpoints/last.ckpt").lightning_module
    weights = {key: w for key, w in module.state_dict().items() if "classifier" not in key}
    assert_ends_as_released(weights, original(name))
