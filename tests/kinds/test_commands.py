"""Every command, method and source of positives, on every kind."""

import signal

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.encoders import TextEncoder
from contrastive.predict import load_classifier
from contrastive.training.results.items import ItemEvaluation
from tests.kinds.tables import KINDS, QUIET, SMALL, overrides, read_csv, train, write_csv
from tests.runs import assert_same_state, checkpoint, fault, finish, spawn, summary

LABEL = "data.columns.label=colour"
POSITIVES = {
    "views": [LABEL],
    "label": [LABEL, "data.positives=colour"],
    "patient": [LABEL, "data.positives=patient"],
    "time": ["data.columns.time=day", "data.within=2"],
}


def items_of(table, kind, rows):
    """As `load_encoder`'s model takes them."""
    if kind == "image":
        pixels = (np.array(Image.open(table.parent / row["image"])) for row in rows)
        return [torch.from_numpy(one).permute(2, 0, 1) for one in pixels]
    if kind == "vector":
        return [list(map(float, row["vector"][1:-1].split(","))) for row in rows]
    return rows if kind == "row" else [row["text"] for row in rows]


@pytest.fixture(scope="module", params=KINDS)
def run(request, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "run"
    words = *overrides(table, request.param), *POSITIVES["patient"], "data.columns.id=name"
    held = "data.test_fraction=0.3"  # two patients of a class, so that there is one to retrieve
    assert train(folder, *words, held, "monitor.pictures=true") == 0
    return folder


@pytest.mark.smoke
def test_a_table_trains_and_has_a_report(table, tmp_path):
    assert train(tmp_path / "run", *overrides(table, "row"), LABEL) == 0
    results = summary(tmp_path / "run")
    assert results["linear_top1"] > 0.8 and results["baselines"]["raw"]["linear_top1"] == 1
    assert "Raw values" in (tmp_path / "run" / "report.html").read_text()


def test_every_kind_has_the_same_results(run):
    results = summary(run)
    for scores in (results, results["baselines"]["untrained"]):
        assert all(0 <= scores[f"{name}_top1"] <= 1 for name in ("linear", "knn", "five_shot"))
        assert {"hit_at_1", "ndcg_at_10", "map"} <= scores["retrieval"]["item_to_item"].keys()
    assert results["test_items"] % 3 == 0  # whole patients


def test_embed_export_search_and_density(run, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kind, rows = summary(run)["item_kind"], read_csv(table)
    assert main(["embed", f"checkpoint={run}", "output=all.npz"]) == 0
    assert main(["export", f"checkpoint={run}", "output=e.safetensors"]) == 0
    saved = np.load("all.npz")
    assert saved["ids"].tolist() == [row["name"] for row in rows]
    assert saved["classes"][saved["labels"]].tolist() == [row["colour"] for row in rows]
    for path in (run, "e.safetensors"):
        vectors = load_encoder(path)(items_of(table, kind, rows)).detach()
        np.testing.assert_allclose(saved["embeddings"], vectors, atol=1e-5)

    one = write_csv(tmp_path / "one.csv", rows[5:6])
    query = {"row": one, "image": table.parent / "5.png"}.get(kind) or rows[5][kind]
    capsys.readouterr()
    assert main(["search", "input=all.npz", "checkpoint=e.safetensors", f"query={query}"]) == 0
    assert read_csv(tmp_path / "hits.csv")[0]["match"] == "r5"
    assert "Warning" not in capsys.readouterr().out

    words = "input=all.npz", "dimensions=2", "max_steps=5", "logger=none", "run_dir=density"
    assert main(["density", *words]) == 0
    assert {row["path"] for row in read_csv(tmp_path / "density/scores.csv")} == set(saved["ids"])


def test_pca_is_probed_exported_and_searched(run, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kind, rows = summary(run)["item_kind"], read_csv(table)
    assert main(["export", f"checkpoint={run}", "pca=3", "output=e.safetensors"]) == 0
    assert main(["probe", f"checkpoint={run}", "pca=3", *QUIET, "run_dir=probed"]) == 0
    assert summary(tmp_path / "probed")["baselines"]["untrained"]["linear_top1"] is not None
    vectors = load_encoder("e.safetensors")(items := items_of(table, kind, rows))
    assert vectors.shape == (len(rows), 3)
    torch.testing.assert_close(load_encoder("probed/probe.safetensors")(items), vectors)

    data = overrides(table, kind)[:3]
    assert main(["predict", "checkpoint=probed", *data, "output=labels.csv"]) == 0
    assert main(["embed", "checkpoint=e.safetensors", *data, "output=all.npz"]) == 0
    one = write_csv(tmp_path / "one.csv", rows[5:6])
    query = {"row": one, "image": table.parent / "5.png"}.get(kind) or rows[5][kind]
    capsys.readouterr()
    assert main(["search", "input=all.npz", "checkpoint=e.safetensors", f"query={query}"]) == 0
    assert float(read_csv(tmp_path / "hits.csv")[0]["similarity"]) == pytest.approx(1, abs=1e-4)
    assert "Warning" not in capsys.readouterr().out


def test_probe_repeats_the_run_and_predict_needs_only_the_input(run, table, tmp_path):
    kind, rows, probed = summary(run)["item_kind"], read_csv(table), tmp_path / "probed"
    assert main(["probe", f"checkpoint={run}", *QUIET, f"run_dir={probed}"]) == 0
    assert summary(probed)["linear_top1"] == summary(run)["linear_top1"]

    for row in rows:
        row["image"] = str(table.parent / row["image"])
    own = [{key: row[key] for key in ("cba" if kind == "row" else [kind])} for row in rows]
    words = f"data.root={write_csv(tmp_path / 'new.csv', own)}", f"output={tmp_path / 'out.csv'}"
    for saved in ([f"checkpoint={run}"], [f"checkpoint={probed}", "data=table"]):
        assert main(["predict", *saved, *words]) == 0
        labels = [row["label"] for row in read_csv(tmp_path / "out.csv")]
        assert np.mean([a == row["colour"] for a, row in zip(labels, rows, strict=True)]) > 0.7
    if kind != "image":
        items = own if kind == "row" else items_of(table, kind, rows)
        assert load_classifier(probed).predict(items).labels == labels


@pytest.mark.parametrize(
    ("kind", "positives", "method"),
    [
        ("text", "views", "method=moco head=nce"),
        ("text", "label", "micro_batch_size=3 head=sigmoid"),
        ("text", "time", "method=nnclr"),
        ("row", "views", "method=supcon"),
        ("row", "patient", "method=instance_discrimination"),
        ("row", "time", "noise=queue head=debiased"),
        ("vector", "label", "method=moco_v3 head=decoupled"),
        ("vector", "time", "noise=bank head=nce"),
        ("image", "time", "micro_batch_size=4 augment=multi_crop data.subset=24"),
        ("image", "label", "method=moco head=negative_sampling"),
    ],
)
def test_a_stopped_run_ends_as_an_unbroken_one(table, tmp_path, kind, positives, method):
    words = [*overrides(table, kind), *POSITIVES[positives], *method.split()]
    words += ["evaluation.baselines=false"]
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "parts", *words, fault("Signal", 3, number=int(signal.SIGTERM))) == 143
    assert main(["resume", str(tmp_path / "parts"), "--trust", "~trainer.callbacks"]) == 0
    assert_same_state(tmp_path / "whole", tmp_path / "parts")


def test_micro_batches_give_the_whole_batch_s_weights(table, tmp_path):
    words = *overrides(table, "row"), *POSITIVES["time"], "optimizer=sgd", "projector.hidden=[]"
    for size in ("null", 3):
        assert train(tmp_path / str(size), *words, f"micro_batch_size={size}") == 0
    torch.testing.assert_close(*(checkpoint(tmp_path / n)["state_dict"] for n in ("null", "3")))


def test_two_processes(table, tmp_path):
    words = *SMALL, *overrides(table, "row"), *POSITIVES["label"], "trainer.devices=2", "epochs=5"
    status, output = finish(spawn("train", *words, f"run_dir={tmp_path}", fresh=True))
    assert status == 0, output
    assert summary(tmp_path)["linear_top1"] > 0.8


def test_either_tower_is_probed_and_then_predicts(table, tmp_path):
    towers = "data.query=image", "data.key=text", "key_encoder=transformers"
    words = "data=pairs", f"data.root={table}", *towers, *overrides(table, "image")[3:]
    run = tmp_path / "run"
    assert train(run, *words, f"key_encoder.name={table.parent / 'bert'}") == 0
    for tower, column in (("query", "image"), ("key", "text")):
        probed, output = tmp_path / tower, tmp_path / f"{tower}.csv"
        words = f"checkpoint={run}", f"tower={tower}", LABEL, *QUIET, f"run_dir={probed}"
        assert main(["probe", *words]) == 0
        assert summary(probed)["item_kind"] == column and summary(probed)["linear_top1"] > 0.6
        words = f"checkpoint={probed}", "data=table", f"data.root={table}", f"output={output}"
        assert main(["predict", *words]) == 0
        assert read_csv(output)[0]["path"] == read_csv(table)[0][column]
    # The data's kind chooses the tower, here and to start a run on single items.
    assert train(tmp_path / "more", *overrides(table, "text"), f"init_from={run}") == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("encoder=resnet18", "the input column holds rows. Use encoder=tabular"),
        ("augment=simclr", "not for rows"),
        ("data.within=3", "data.columns.time"),
        ("data.positives=nobody", "no column 'nobody'"),
        ("data.input=null", "data.input is not set"),
        ("data.columns.time=text", "line 2"),
        ("plugins=[nowhere]", "Cannot import the plugin nowhere"),
    ],
)
def test_mistakes_are_named(table, tmp_path, capsys, words, message):
    assert train(tmp_path / "run", *overrides(table, "row")[:3], words) == 1
    assert message in capsys.readouterr().err


def test_evaluation_and_embed_obey_micro_batch_size(table, tmp_path, monkeypatch):
    sizes, features = set(), TextEncoder.features
    monkeypatch.setattr(TextEncoder, "features", lambda e, x: sizes.add(len(x)) or features(e, x))
    run, small = tmp_path / "run", "micro_batch_size=3"
    assert train(run, *overrides(table, "text"), LABEL, small) == 0
    assert main(["embed", f"checkpoint={run}", small, f"output={tmp_path}/e.npz"]) == 0
    assert max(sizes) == 3


def test_a_probe_that_loses_to_new_weights_does_not_call_them_pretrained(
    table, tmp_path, monkeypatch
):
    def results(self, *_):
        start = {"validation": {"linear_top1": 1.0}}
        scores = {"validation": {"linear_top1": 0.0}, "baselines": {"untrained": start}}
        return real(self, *_) | scores

    real, probed = ItemEvaluation.results, tmp_path / "probed"
    assert train(tmp_path / "run", *overrides(table, "row"), LABEL) == 0
    monkeypatch.setattr(ItemEvaluation, "results", results)
    assert main(["probe", f"checkpoint={tmp_path / 'run'}", *QUIET, f"run_dir={probed}"]) == 0
    assert summary(probed)["warnings"][-1].startswith("Nothing was learned")
