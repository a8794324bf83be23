"""The commands, on series and on sounds."""

import json
import signal

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive import load_encoder
from contrastive.cli.building.build import build
from contrastive.cli.main import main
from contrastive.modalities.series.series import padded
from contrastive.modality import modality_of
from tests.kinds.signals import write_recording, write_signals, write_ts_folder
from tests.kinds.tables import QUIET, SMALL, read_csv, train
from tests.kinds.test_commands import POSITIVES
from tests.learners import compose
from tests.runs import assert_same_state, fault, finish, spawn, summary
from tests.simulated import SimulatedDevice
from tests.tiny_models import tiny_model

KINDS = ("series", "audio")
TINY = "encoder.widths=[8,8]", "projector.hidden=[8]"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_signals(tmp_path_factory.mktemp("signals"))


def column(table, kind):
    return "data=table", f"data.root={table}", f"data.input={kind}", *TINY


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_is_reported_embedded_exported_and_searched(table, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = *column(table, kind), *POSITIVES["patient"], "data.columns.id=name"
    assert train("run", *words, "monitor.pictures=true") == 0
    results, rows = summary(tmp_path / "run"), read_csv(table)
    assert results["item_kind"] == kind and results["linear_top1"] > 0.6
    assert results["baselines"]["raw"]["linear_top1"] is not None
    assert kind != "series" or results["baselines"]["random_kernels"]["linear_top1"] > 0.6
    assert {"views", "neighbours"} <= {path.stem for path in tmp_path.rglob("*.png")}
    page = (tmp_path / "run" / "report.html").read_text()
    assert "training items" in page and f" {kind}s" not in page and "An image" not in page

    assert main(["embed", "checkpoint=run", "output=all.npz"]) == 0
    assert main(["export", "checkpoint=run", "output=e.safetensors"]) == 0
    items = [table.parent / r[kind] if kind == "audio" else json.loads(r[kind]) for r in rows]
    vectors = load_encoder("e.safetensors")(items).detach()
    np.testing.assert_allclose(np.load("all.npz")["embeddings"], vectors, atol=1e-5)
    assert main(["search", "input=all.npz", "checkpoint=run", f"query={items[5]}"]) == 0
    assert read_csv(tmp_path / "hits.csv")[0]["match"] == "r5"
    assert main(["predict", "checkpoint=run", "output=labels.csv"]) == 0
    assert len(read_csv(tmp_path / "labels.csv")) == 36
    assert main(["probe", "checkpoint=run", "pca=3", *QUIET, "run_dir=probed"]) == 0


@pytest.mark.parametrize(
    ("kind", "positives", "method"),
    [
        ("series", "label", "method=moco head=nce"),
        ("series", "time", "micro_batch_size=3"),
        ("audio", "label", "method=instance_discrimination"),
        ("audio", "time", "method=nnclr data.cache=none data.workers=0"),
    ],
)
def test_a_stopped_run_ends_as_an_unbroken_one(table, tmp_path, kind, positives, method):
    words = *column(table, kind), *POSITIVES[positives], *method.split()
    words += ("evaluation.baselines=false",)
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "parts", *words, fault("Signal", 3, number=int(signal.SIGTERM))) == 143
    assert main(["resume", str(tmp_path / "parts"), "--trust", "~trainer.callbacks"]) == 0
    assert_same_state(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_run_ends_as_an_unbroken_one(table, tmp_path, kind):
    words = "data=folder", f"data.root={table.parent / 'clips'}"
    if kind == "series":
        words = "data=series", f"data.root={write_ts_folder(tmp_path / 'Waves')}"
    words = *words, *TINY, "checkpoint_minutes=0", "evaluation.baselines=false"
    assert train(tmp_path / "whole", *words) == 0
    kill, parts = fault("Signal", 5, number=int(signal.SIGKILL)), tmp_path / "parts"
    status, output = finish(spawn("train", *SMALL, *words, kill, f"run_dir={parts}"))
    assert status == -signal.SIGKILL and (parts / "checkpoints" / "last.ckpt").exists(), output
    assert main(["resume", str(parts), "--trust", "~trainer.callbacks"]) == 0
    assert_same_state(tmp_path / "whole", parts)


def test_later_commands_cut_the_run_s_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = read_csv(write_recording(tmp_path / "a.csv"))
    words = "data=series", "data.root=a.csv", "data.window=20", "data.stride=20"
    assert train("run", *words, "data.columns.label=state", *TINY) == 0
    assert main(["probe", "checkpoint=run", *QUIET, "run_dir=probed"]) == 0
    assert summary(tmp_path / "probed")["linear_top1"] == summary(tmp_path / "run")["linear_top1"]
    lines = [f"{row['pressure']},7,{row['current']}\n" for row in rows]
    (tmp_path / "b.csv").write_text("pressure,other,current\n" + "".join(lines))
    assert main(["predict", "checkpoint=run", "data.root=b.csv", "output=o.csv"]) == 0
    found = read_csv(tmp_path / "o.csv")
    assert found[1]["path"] == "the window at line 22 of b.csv"
    assert np.mean([a["label"] == b["state"] for a, b in zip(found, rows[::20], strict=True)]) > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_as_a_column_of_pairs(table, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "data=pairs", f"data.root={table}", "data.query=caption", f"data.key={kind}"
    words += "query_encoder=transformers", f"query_encoder.name={tiny_model('bert', tmp_path)}"
    assert train("run", *words, f"augment={kind}", "epochs=2", "monitor.pictures=true") == 0
    assert main(["embed", "checkpoint=run", "tower=key", "output=keys.npz"]) == 0
    assert main(["search", "input=keys.npz", "checkpoint=run", "query=red cat", "top=3"]) == 0
    assert len(read_csv(tmp_path / "hits.csv")) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_views_are_drawn(table, kind, tmp_path):
    assert main(["views", *column(table, kind)[:-1], f"output={tmp_path / 'views.png'}"]) == 0
    assert len(Image.open(tmp_path / "views.png").getcolors(2**24)) > 50


@pytest.mark.parametrize("kind", KINDS)
def test_the_yaml_is_python_s_default_and_a_device_changes_nothing_and_never_waits(kind):
    modality, config = modality_of(kind), compose(f"augment={kind}", f"encoder={kind}")
    arrays = [-50 * np.random.default_rng(n).random((48, n)) for n in (3, 30, 70)]
    views, batch, encoder = build(config.augment), padded(arrays), modality.encoder(arrays)
    assert views.pipelines[0].steps == list(modality.steps().values())
    assert all(encoder.description()[k] == config.encoder[k] for k in ("widths", "kernel"))

    def features(batch):
        return encoder.features(views.plan(batch, torch.Generator().manual_seed(0))[0](slice(3)))

    expected = features(batch)
    with SimulatedDevice() as gpu:
        encoder, batch = encoder.to(gpu.device), batch.to(gpu.device)
        waits = len(gpu.costs.syncs), len(gpu.costs.pageable_copies)
        found = features(batch)
        assert (len(gpu.costs.syncs), len(gpu.costs.pageable_copies)) == waits
        found = found.cpu()
    torch.testing.assert_close(found, expected)
    with torch.autocast("cpu", torch.bfloat16):
        encoder = modality.encoder(arrays)
        assert features(padded(arrays)).isfinite().all()
