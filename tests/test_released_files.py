"""Runs and outputs on every kind of data, as tests/fixtures/write_release.py recorded them."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from contrastive.cli.main import main
from contrastive.compat import migrations
from tests.fixtures import write_release as release
from tests.fixtures.write_release import composed, dotted
from tests.runs import ROOT, checkpoint, curves, summary

RELEASE = ROOT / "tests" / "fixtures" / "release_ad3f6d5"
SCORES = {"retrieval", "linear_top1", "knn_top1", "five_shot_top1"}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "copy" / "cache"))


def command_of(name):
    return shlex.split(summary(RELEASE / name)["command"])[1:]


def resume(name):
    assert main([*command_of(name), "trainer.max_steps=-1", "resume=true", f"run_dir={name}"]) == 0


def assert_ends_as_released(weights, stopped):
    """The release's last weights are put in its checkpoint, to be migrated as any others are."""
    then = checkpoint(stopped)
    then["state_dict"] = load_file(stopped / "end.safetensors")
    migrations.migrate_checkpoint(then)
    assert weights.keys() == then["state_dict"].keys()
    for key, value in then["state_dict"].items():
        # Softmax ignores the bias of attention's keys, and BatchNorm any bias before it, so Adam
        # moves these by rounding errors alone, which differ between machines.
        is_before_norm = stopped.name == "vectors" and key.endswith(("bias", "running_mean", ".z"))
        if not key.endswith("self.key.bias"):
            atol = 2e-3 if is_before_norm else 2e-4
            torch.testing.assert_close(weights[key], value, rtol=2e-3, atol=atol, msg=key)


@pytest.mark.parametrize("name", release.RUNS)
def test_a_run_stopped_in_mid_epoch_ends_and_scores_as_it_would_have(name):
    run, stopped = Path(name), RELEASE / name
    resume(name)
    assert_ends_as_released(checkpoint(run)["state_dict"], stopped)
    then, now = json.loads((stopped / "end.json").read_text()), summary(run)
    assert then.keys() <= now.keys()
    assert (now["steps"], now["run_id"]) == (then["steps"], summary(stopped)["run_id"])
    scores = {
        key: value
        for key, value in dotted(then).items()
        if isinstance(value, float) and SCORES & set(key.split("."))
    }
    assert scores and {key: dotted(now)[key] for key in scores} == pytest.approx(scores, abs=0.012)
    if "label_free" in then:
        assert now["label_free"] == pytest.approx(then["label_free"], rel=0.01)
    assert curves(run)[: release.STOP - 1] == curves(stopped)[: release.STOP - 1]


@pytest.mark.parametrize("name", release.RUNS)
def test_a_run_has_a_report(name):
    assert main(["report", name]) == 0
    assert name in Path(name, "report.html").read_text()


@pytest.mark.parametrize("name", release.RUNS)
def test_every_new_setting_has_a_migration(name):
    old = migrations.migrate_settings(yaml.safe_load(Path(name, "config.yaml").read_text()))
    own = f"optimizer={summary(RELEASE / name)['choices']['optimizer']}"  # a default may change
    new = dotted(composed(*command_of(name), own)).keys() - dotted(old).keys()
    assert not {key for key in new if not key.startswith("recipe.")}


def test_a_checkpoint_from_python_resumes_in_python():
    trainer = release.fit_in_python(ckpt_path="python/checkpoints/last.ckpt")
    assert_ends_as_released(trainer.lightning_module.state_dict(), RELEASE / "python")


@pytest.mark.parametrize("name", ["shards", "caption_shards"])
def test_shards_that_the_release_indexed_are_not_indexed_again(name):
    def indexes():
        return {file: file.read_bytes() for file in Path("cache/shards").glob("*.npz")}

    Path("cache/shards").mkdir(parents=True)
    for shard in Path("tars").iterdir():  # a copy has another path and other times
        kept = Path("indexes", name, shard.name)
        key = kept.with_suffix(".key").read_text().replace(release.HOME, str(Path.cwd()))
        arrays, status = dict(np.load(kept.with_suffix(".npz"))), shard.stat()
        facts = json.loads(arrays.pop("facts").item())
        facts["state"] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        file = Path("cache", release.index_name(key.encode()))
        np.savez(file, facts=json.dumps(facts | {"planted": True}).encode(), **arrays)
    before = indexes()
    resume(name)
    assert len(before) == 2 and indexes() == before
    assert_ends_as_released(checkpoint(Path(name))["state_dict"], RELEASE / name)


@pytest.mark.parametrize("name", release.EXPORTS)
def test_an_export_gives_the_vectors_it_gave_and_so_does_a_new_one(name):
    then = np.load("exports/vectors.npz")[name]
    np.testing.assert_allclose(release.exported_vectors(name), then, atol=1e-5)
    shutil.rmtree("exports")
    Path("exports").mkdir()
    assert main(["export", *release.EXPORTS[name].split(), f"output=exports/{name}"]) == 0
    np.testing.assert_allclose(release.exported_vectors(name), then, atol=1e-5)


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def test_a_saved_probe_gives_the_labels_it_gave():
    assert main([*release.PREDICT.split(), "output=today.csv"]) == 0
    for now, then in zip(rows_of("today.csv"), rows_of("predicted.csv"), strict=True):
        assert (now["path"], now["label"]) == (then["path"], then["label"])
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-3)


@pytest.mark.parametrize("name", release.EMBEDDINGS)
def test_embed_gives_the_arrays_it_gave(name):
    release.embed(name, "today.npz")
    now, then = np.load("today.npz"), dict(np.load(f"embeddings/{name}.npz"))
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


@pytest.mark.parametrize(
    ("collection", "run", "query", "embedded_in", "item"),
    [
        ("images", "groups", "photos/04.png", "images", 4),
        ("films", "recommender", "u0", "users", 0),
        ("pictures", "captions", "a red cat", "captions", 0),
    ],
)
def test_search_finds_the_nearest_in_old_embeddings(collection, run, query, embedded_in, item):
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


@pytest.mark.parametrize("name", ["images", "x"])
def test_density_scores_old_embeddings(name):
    count = len(move_root(name)["embeddings"])
    words = f"input=embeddings/{name}.npz", "dimensions=2", "max_steps=50", "logger=none"
    assert main(["density", *words, "run_dir=density"]) == 0
    assert len(rows_of("density/scores.csv")) == count


def test_a_subclass_resumes_though_its_release_left_its_weights_out(monkeypatch):
    class Mine(release.ContrastiveModule):
        def __init__(self, *parts, **named):
            super().__init__(*parts, **named)
            self.classifier, self.strict_loading = torch.nn.Linear(2, 2), False

    monkeypatch.setattr(release, "ContrastiveModule", Mine)
    module = release.fit_in_python(ckpt_path="python/checkpoints/last.ckpt").lightning_module
    weights = {key: w for key, w in module.state_dict().items() if "classifier" not in key}
    assert_ends_as_released(weights, RELEASE / "python")
