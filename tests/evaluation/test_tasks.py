"""Regression and multi-label probes, and the probes that a user adds."""

import json
import math

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.data import (
    DataModule,
    Npz,
    SeriesItems,
    Shards,
    TableItems,
    TorchDataset,
    load_data,
)
from contrastive.data.tables.reader import TableReader
from contrastive.encoders import from_torchvision, text_encoder
from contrastive.errors import UserError
from contrastive.evaluation import linear
from contrastive.evaluation.accuracy import knn_outputs
from contrastive.evaluation.layers import LayerReader
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.online import OnlineProbe
from contrastive.evaluation.targets import measures_of
from contrastive.predict import load_classifier
from tests.kinds.signals import write_signals
from tests.kinds.tables import (
    COLOURS,
    KINDS,
    QUIET,
    SMALL,
    everything,
    overrides,
    read_csv,
    train,
    write_csv,
)
from tests.runs import ROOT, noise_images, summary
from tests.shards.writing import sample, write_tar

CPU = torch.device("cpu")
TAGS = {"red": "warm|loud", "green": "cool", "blue": "loud|cool"}


def test_the_measures_equal_scikit_learns():
    y, tags = 50 + 9 * torch.randn(80, 1), torch.rand(80, 4) < 0.3
    predicted, logits = y + 5 * torch.randn(80, 1), (tags + torch.randn(80, 4) - 0.7).round()
    assert measures_of(predicted, y, "p") == pytest.approx(
        {
            "p_r2": metrics.r2_score(y.numpy(), predicted.numpy()),
            "p_mae": metrics.mean_absolute_error(y, predicted),
        },
        abs=1e-5,
    )
    assert measures_of(logits, tags, "p") == pytest.approx(
        {
            "p_map": metrics.average_precision_score(tags, logits),
            "p_f1": metrics.f1_score(tags, logits > 0, average="micro"),
        }
    )


@pytest.mark.parametrize("name", ["r2", "map", "f1"])
def test_an_items_score_shows_how_its_weight_moves_the_measure(name):
    y = torch.randn(30, 1).double() if name == "r2" else torch.rand(30, 3) < 0.4
    outputs = (y + torch.randn(y.shape) - 0.5).round(decimals=1).double()
    measure = {
        "r2": lambda w: metrics.r2_score(y.numpy(), outputs.numpy(), sample_weight=w),
        "map": lambda w: metrics.average_precision_score(y, outputs, sample_weight=w),
        "f1": lambda w: metrics.f1_score(y, outputs > 0, average="micro", sample_weight=w),
    }[name]
    value = measure(None)
    slopes = [(measure(1 + 1e-6 * row) - value) / 1e-6 for row in np.eye(30)[:8]]
    scores = measures_of(outputs, y, "p").per_item[f"p_{name}"]
    np.testing.assert_allclose(scores[:8], value + 30 * np.array(slopes), atol=1e-3)


def standardised(x):
    variance = x.var(0, correction=0)
    return ((x - x.mean(0)) / (variance + 0.01 * variance.mean()).sqrt()).double()


@pytest.mark.parametrize("rows", [8, 60])
def test_ridge_equals_scikit_learns_whichever_side_is_longer(rows):
    x = torch.randn(rows, 12) * 3 + 1
    x[:, 0], x[:, 1] = 0, x[:, 2]  # a dead and a repeated feature
    y, z = x[:, 2:3] * 10 + 100 + torch.randn(rows, 1), standardised(x)
    ridge, penalty = linear.Ridge(Labelled(x, y), CPU), torch.tensor([0.3], dtype=torch.float64)
    theirs = Ridge(0.3 * rows).fit(z, y[:, 0]).predict(z)
    np.testing.assert_allclose(ridge.fit(penalty).outputs(x)[:, 0], theirs, atol=1e-3)
    hat = z @ torch.linalg.solve(z.T @ z + 0.3 * rows * torch.eye(12), z.T)
    expected = metrics.mean_squared_error(y, theirs) / (1 - (1 + hat.trace()) / rows) ** 2
    assert ridge.generalised_errors(penalty).item() == pytest.approx(expected.item(), rel=1e-3)


def test_equal_rows_do_not_lead_ridge_to_interpolate():
    x = torch.randn(400, 3) @ torch.randn(3, 80) + 0.01 * torch.randn(400, 80)
    y = x[:, :1] / x[:, 0].std() + torch.randn(400, 1)
    rows = torch.cat([torch.arange(60), torch.arange(6)])
    fit, none = Labelled(x[rows], y[rows]), Labelled(x[:0], y[:0])
    model, _ = linear.tune(fit, none, fit, 1, CPU)
    assert (model.outputs(x[60:]) - y[60:]).square().mean() < 1.3  # the noise has 1


def test_each_tag_gets_scikit_learns_logistic_regression():
    x = torch.randn(200, 6)
    y = x[:, :3] + torch.randn(200, 3) > 0.5
    y[:, 2] = False  # a tag that only the test split has
    ours = linear.Regression(x, 3, CPU).fit(Labelled(x, y), 0.01, tolerance=1e-6).outputs(x)
    for tag in range(2):
        theirs = LogisticRegression(C=0.5, tol=1e-8).fit(z := standardised(x), y[:, tag])
        np.testing.assert_allclose(ours[:, tag], theirs.decision_function(z), atol=0.02)
    assert ours[:, 2].isneginf().all()


def test_knn_equals_scikit_learns():
    x, y, queries = torch.randn(50, 5), torch.randn(50, 1), torch.randn(9, 5)
    theirs = KNeighborsRegressor(7, metric="cosine", weights=lambda d: np.exp(-d / 0.07)).fit(x, y)
    ours = knn_outputs(Labelled(x, y), queries, CPU, k=7)
    np.testing.assert_allclose(ours, theirs.predict(queries), atol=1e-4)


@pytest.mark.parametrize("measure", ["r2", "map"])
def test_the_online_probe_learns_numbers_and_tags_of_labelled_rows(measure):
    x, probe = 30 * torch.randn(640, 8) + 100, OnlineProbe(8, 1)
    y = (x[:, :1] - 100) / 30 if measure == "r2" else x[:, :1] > 100
    labels = -(torch.arange(640) % 2)
    shown = y.where(labels[:, None] == 0, y.flip(0))
    for rows in torch.arange(640).repeat(8).split(32):
        probe.learn(x[rows], labels[rows], shown[rows])
    assert measures_of(probe(x), y, "p")[f"p_{measure}"] > 0.9


def loaded(labels, heading="answer", **options):
    columns = {"input": {"x": [[n, 1.5] for n in range(len(labels))]}, "label": {heading: labels}}
    return load_data(TableItems(TableReader("rows", columns)), **options)


AGES = list(range(18, 78))


@pytest.mark.parametrize(
    ("labels", "heading", "task", "outputs"),
    [
        ([age + 0.5 for age in AGES], "age", "regression", ["age"]),
        ([f"{age},5" for age in AGES], "age", "regression", ["age"]),
        (["x|y", "y|x", "x"] * 20, "tags", "multilabel", ["x", "y"]),
        (["x; y", "y", "z; x"] * 20, "category", "multilabel", ["x", "y", "z"]),
        ([["x", "y"], ["y"], []] * 20, "tags", "multilabel", ["x", "y"]),
        (["['x', 'y']", '["y"]', "[z, x]"] * 20, "tags", "multilabel", ["x", "y", "z"]),
        ([[1, 0, 1], [0, 1, 0]] * 30, "label", "multilabel", ["0", "1", "2"]),
        ([[1, 0], [0, 1]] * 30, "label", "classification", ["1", "0"]),
        (["Doe, Jane", "Doe, John", "Roe, Ann"] * 20, "name", "classification", None),
        ([0.5, 1, 1.5] * 20, "stars", "classification", None),
        (list(range(30)) * 5, "label", "classification", None),
        (AGES[:30] * 5, "product_id", "classification", None),
    ],
)
def test_the_task_follows_the_labels(labels, heading, task, outputs):
    data = loaded(labels, heading)
    assert data.task == task and outputs in (None, data.outputs)
    assert len(data.test)


def test_whole_numbers_need_the_task_and_then_keep_their_values():
    with pytest.raises(UserError, match=r"data\.task=regression"):
        loaded(AGES, "age")
    data = loaded([*AGES, "", "NA"], "age", task="regression")
    assert data.table.targets[:60, 0].tolist() == AGES
    assert data.table.labels.tolist() == [0] * 60 + [-1, -1]
    (served := DataModule(data)).load()
    assert len(data.validation_ids) and not served.train_set.targets[data.validation_ids].any()
    signed = loaded([n / 2 for n in range(-30, 30)])
    assert signed.table.targets[28, 0] == -1 and signed.table.labels.min() == 0
    with pytest.raises(UserError, match="over 90"):
        loaded([*AGES, "over 90"], task="regression")


@pytest.mark.parametrize("form", ["npz", "dataset", "shards", "shards as a table"])
def test_minus_one_is_a_number_but_no_class(tmp_path, form):
    values = [-1.0, math.nan, *(n / 4 - 3.1 for n in range(28))]
    images = noise_images(len(values))
    np.savez(tmp_path / "x.npz", images=images, labels=values)
    samples = (sample(n, cls=None, json={"label": value}) for n, value in enumerate(values))
    tar = write_tar(tmp_path / "x.tar", samples)
    source = {
        "npz": lambda: Npz(tmp_path / "x.npz"),
        "dataset": lambda: TorchDataset(list(zip(images, values, strict=True))),
        "shards": lambda: Shards(tar),
        "shards as a table": lambda: TableItems(tar, "txt"),
    }[form]
    table = load_data(source(), image_size=8).table
    assert table.labels[:3].tolist() == [0, -1, 0] and table.targets[0].item() == -1
    assert source().labels[0] == -1


def test_flags_are_tags_in_columns_and_in_arrays(tmp_path):
    flags = np.array([[1, 1], [0, 1], [0, 0]] * 10)
    rows = [{"x": [n, 0.5], "cat": a, "dog": b} for n, (a, b) in enumerate(flags)]
    table = TableItems(write_csv(tmp_path / "t.csv", rows), "x", columns={"label": ["cat", "dog"]})
    np.savez(tmp_path / "t.npz", images=noise_images(30), labels=flags.astype(np.float32))
    for source in (table, Npz(tmp_path / "t.npz")):
        assert load_data(source, image_size=8).table.targets.tolist() == flags.astype(bool).tolist()


@pytest.mark.parametrize("drift", [0, 0.01])
def test_a_patients_rows_stay_together_though_the_number_tells_the_patient(tmp_path, drift):
    rows = [
        {"x": [n, 0.5], "age": 20.5 + n // 3 + drift * n, "patient_id": n // 3} for n in range(90)
    ]
    data = load_data(TableItems(write_csv(tmp_path / "t.csv", rows), "x", columns={"label": "age"}))
    assert data.task == "regression" and len(data.test)
    assert not torch.isin(data.test.rows // 3, data.train.rows // 3).any()


def test_a_window_has_the_mean_of_a_measured_label(tmp_path):
    rows = [{"x": np.sin(step), "load": step / 4} for step in range(400)]
    file = write_csv(tmp_path / "log.csv", rows)
    data = load_data(SeriesItems(file, window=8, stride=8, columns={"label": "load"}))
    assert data.table.targets[:, 0].tolist() == [(8 * n + 3.5) / 4 for n in range(50)]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """The usual tables of each kind, with a `weight` and `tags` that follow from the colour."""
    folder, found = tmp_path_factory.mktemp("tasks"), {}
    for kinds, table in (KINDS, everything(folder)), (("series", "audio"), write_signals(folder)):
        rows = read_csv(table)
        for n, row in enumerate(rows):
            del row["patient"], row["day"]
            row["weight"] = 1000 + 100 * COLOURS.index(row["colour"]) + n / 8
            row["tags"] = TAGS[row.pop("colour")]
        found |= dict.fromkeys(kinds, write_csv(table, rows))
    return found


def words_for(tables, kind):
    plain = ["data=table", f"data.root={tables[kind]}", f"data.input={kind}"]
    plain += ["encoder.widths=[8,8]", "projector.hidden=[8]"]
    words = overrides(tables[kind], kind) if kind in KINDS else plain
    return [*words, "data.columns.id=name", "data.validation_fraction=0.25", "epochs=1"]


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        (kind, label)
        for n, kind in enumerate([*KINDS, "series", "audio"])
        for label in ("weight", "tags")
        if kind == "vector" or (label == "tags") == n % 2
    ],
)
def test_a_task_goes_through_every_command(tables, kind, label, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main_measure, other = ("r2", "mae") if label == "weight" else ("map", "f1")
    words = *words_for(tables, kind), f"data.columns.label={label}", "evaluation.layers=all"
    assert train("run", *words, f"monitor.pictures={kind == 'vector'}") == 0
    results = summary(tmp_path / "run")
    ours, constant = results[f"linear_{main_measure}"], results["baselines"]["constant"]
    assert ours > constant[f"linear_{main_measure}"]
    assert results["objective"] == {
        "name": f"linear_{main_measure}",
        "value": results["validation"][f"linear_{main_measure}"],
    }
    assert results["best"]["measure"] == f"validation/knn_{main_measure}"
    assert results["margins"][f"linear_{other}"] >= 0
    assert results["gains"][f"linear_{other}"]["margin"] >= 0
    assert results["layers"] and all(f"linear_{other}" in row for row in results["layers"].values())
    assert "Without features" in (tmp_path / "run/report.html").read_text()

    assert main(["finetune", "checkpoint=run", *SMALL, "epochs=1", "run_dir=tuned"]) == 0
    tuned = summary(tmp_path / "tuned")
    assert tuned["best"]["measure"] == f"validation/finetuned_{main_measure}"
    assert tuned[f"finetuned_{main_measure}"] > constant[f"linear_{main_measure}"]

    given = read_csv(tables[kind])
    for run, expected in (
        ("run", results[f"linear_{other}"]),
        ("tuned", tuned[f"finetuned_{other}"]),
    ):
        assert main(["predict", f"checkpoint={run}", QUIET[0], f"output={run}.csv"]) == 0
        tested = json.loads((tmp_path / run / "splits.json").read_text())["splits"]["test"][
            "members"
        ]
        predicted = read_csv(tmp_path / f"{run}.csv")
        pairs = [(predicted[row]["label"], given[row][label]) for row in tested]
        if label == "weight":
            score = np.mean([abs(float(ours) - float(true)) for ours, true in pairs])
        else:
            sets = [[set(tags.split("|")) - {""} for tags in pair] for pair in pairs]
            score = sum(2 * len(a & b) for a, b in sets) / sum(len(a) + len(b) for a, b in sets)
        assert score == pytest.approx(expected, rel=1e-3)


def test_more_probes_of_a_saved_run(tables, tmp_path, capsys):
    words = *words_for(tables, "vector"), "data.columns.label=tags", "data.task=classification"
    assert train(tmp_path / "run", *words) == 0
    nearest = "{_target_:sklearn.neighbors.KNeighborsClassifier,n_neighbors:1,metric:cosine}"
    more = "evaluation.shots=[1,5]", "evaluation.knn=1", f"evaluation.probe={nearest}"
    probe = "probe", f"checkpoint={tmp_path / 'run'}", *QUIET
    assert main([*probe, *more, f"run_dir={tmp_path / 'probed'}"]) == 0
    results = summary(tmp_path / "probed")
    probed = (results["baselines"][name] for name in ("untrained", "raw"))
    for scores in (results, results["validation"], *probed):
        assert scores["shots"].keys() == {"1", "5"}
        assert scores["shots"]["5"] == pytest.approx(scores["five_shot_top1"])
        assert scores["estimator_top1"] == scores["knn_top1"]
    for setting, remedy in {
        "evaluation.layers=[middle]": "Its blocks are",
        "evaluation.shots=0": "whole numbers",
        "evaluation.probe={_target_:sklearn.svm.SVR}": "must be a classifier",
    }.items():
        assert main([*probe, setting, f"run_dir={tmp_path / 'refused'}"]) == 1
        assert remedy in capsys.readouterr().err


def test_all_layers_of_a_resnet_come_from_one_pass(tmp_path):
    np.savez(tmp_path / "t.npz", images=noise_images(6, shape=(32, 32, 3)))
    items, encoder = (
        load_data(Npz(tmp_path / "t.npz"), image_size=32).train,
        from_torchvision(32, "resnet18"),
    )
    reader, maps = LayerReader(encoder, "all", items[[0, 1]]), []
    encoder.backbone.layer2.register_forward_hook(lambda _, __, output: maps.append(output))
    features, layers = reader.encode([items])
    assert list(layers) == [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
    assert sum(map(len, maps)) == len(items)
    torch.testing.assert_close(layers["layer2.1"], maps[0].mean((2, 3)))
    torch.testing.assert_close(layers["layer4.1"], features)


def test_a_texts_layers_leave_out_padding(tables):
    texts = ["red cat sits on the mat", "dog", "a bird flies", "cat"]
    items = load_data(TableItems.of(texts, "text")).train
    encoder = text_encoder(tables["text"].parent / "bert").eval()
    features, layers = LayerReader(encoder, "all", items[[0]]).encode([items])
    torch.testing.assert_close(features, encoder(texts), atol=1e-5, rtol=0)
    torch.testing.assert_close(layers["model.encoder.layer.1"], features)


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_a_stored_probe_of_version_3_gives_the_labels_it_gave(task):
    folder = ROOT / "tests" / "fixtures" / "probes_v3"
    then = json.loads((folder / "predicted.json").read_text())
    now = load_classifier(folder / f"{task}.safetensors").predict(then["vectors"]).labels
    assert now == (pytest.approx(then[task], rel=1e-5) if task == "regression" else then[task])
    assert load_encoder(folder / f"{task}.safetensors").kind == "vector"
