"""Whatever a run's folder gives, it gives from the same weights."""

import signal

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning import Callback

from contrastive import ContrastiveModule, ImageDataModule, load_encoder
from contrastive.cli.main import main
from contrastive.encoders import plain_cnn
from contrastive.evaluation.matching import is_far_off
from contrastive.evaluation.retrieval import Measures
from contrastive.models.loading import saved_digests
from contrastive.search.matches import saved_match_model
from contrastive.training import callbacks
from contrastive.training.callbacks.best_checkpoint import Validation, is_clearly_better
from contrastive.training.results.evaluation import Evaluation
from tests.kinds.signals import write_signals
from tests.kinds.tables import KINDS, QUIET, SMALL, everything, overrides, read_csv, train
from tests.pairs.tables import caption_table, log_table, vector_table
from tests.runs import assert_same_state, fault, finish, npz_data, photo_folder, spawn, summary
from tests.runs import train as train_images
from tests.tiny_models import sentence_model

LABEL = "data.columns.label=colour"
MANY_HELD_OUT = "data.validation_fraction=0.4", "data.columns.group=none"  # or 6 patients would be


class Ruin(Callback):
    """From this step on, the encoders give one vector for every item."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step >= self.step:
            for weight in module.learner.network.parameters():
                weight.data.zero_()


def ruin(step):
    return f"+callbacks.ruin={{_target_:tests.training.test_chosen_weights.Ruin,step:{step}}}"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("table"))


def script(monkeypatch, scores):
    """Have 1,000 validation items give these accuracies in turn, and then the last of them."""
    scores = list(scores)

    def validate(self, _):
        share = scores.pop(0) if len(scores) > 1 else scores[0]
        self.validated = Measures({self.headline: torch.arange(1000) < 1000 * share})
        return self.validated

    monkeypatch.setattr(Evaluation, "validate", validate)


def data_of(case, table, folder):
    if case in KINDS:
        return [*overrides(table, case), LABEL]
    if case in ("series", "audio"):
        return ["data=table", f"data.root={write_signals(folder)}", f"data.input={case}", LABEL]
    if case == "folder":
        return [*photo_folder(folder / "photos"), *overrides(table, "image")[3:]]
    if case == "positives":
        return [*overrides(table, "vector"), "data.positives=patient"]
    if case == "captions":
        text = "key_encoder=transformers", f"key_encoder.name={table.parent / 'bert'}"
        return ["data=pairs", *caption_table(folder), *text, *overrides(table, "image")[3:]]
    return ["data=pairs", *(log_table if case == "log" else vector_table)(folder)]


@pytest.mark.parametrize(
    "case", [*KINDS, "series", "audio", "folder", "positives", "captions", "log", "vector pairs"]
)
def test_a_run_that_lost_means_its_start(case, table, tmp_path, monkeypatch):
    script(monkeypatch, [0.9, 0.5])
    run, words = tmp_path / "run", data_of(case, table, tmp_path)
    assert train(run, *words, "epochs=1", "data.validation_fraction=0.3") == 0
    results, best, last = summary(run), run / "checkpoints/best.ckpt", run / "checkpoints/last.ckpt"
    chosen = {"chosen": "start", "step": 0, "checkpoint": "best.ckpt", "collapsed": False}
    assert results["weights"] == chosen
    start = results["baselines"]["untrained"]
    assert results["validation"] == start["validation"] != {}
    assert results["objective"]["value"] == start["validation"][results["objective"]["name"]]
    assert saved_digests(run) == saved_digests(best) != saved_digests(last)
    assert torch.load(last)["global_step"] == results["steps"] > 0
    if "data=pairs" in words:
        assert saved_match_model(str(last), "query", "key") is None
    elif case != "positives":
        assert saved_digests(run / "probe.safetensors") == saved_digests(run)


def test_later_commands_use_the_weights_from_before_the_damage(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = *overrides(table, "vector"), LABEL, *MANY_HELD_OUT
    assert train(run := tmp_path / "run", *words, ruin(7)) == 0
    assert summary(run)["weights"]["checkpoint"] == "best.ckpt"
    assert summary(run)["linear_top1"] > 0.8 and summary(run)["best"]["last"] < 0.5
    assert "later commands use" in (run / "report.html").read_text()

    assert main(["export", "checkpoint=run", "output=model.safetensors"]) == 0
    assert saved_digests("model.safetensors") == saved_digests(run / "checkpoints/best.ckpt")
    assert main(["predict", "checkpoint=run", *QUIET[:1], "output=labels.csv"]) == 0
    assert {row["label"] for row in read_csv(tmp_path / "labels.csv")} == {"red", "green", "blue"}
    assert main(["predict", "checkpoint=run/checkpoints/last.ckpt", "output=other.csv"]) == 1
    assert train(tmp_path / "next", *words[:3], LABEL, "init_from=run", "optimizer.lr=0") == 0
    assert saved_digests("next") == saved_digests(run)


def test_fine_tuning_that_loses_ends_as_the_probe(table, tmp_path):
    words = *overrides(table, "vector"), LABEL, *MANY_HELD_OUT
    assert train(tmp_path / "run", *words) == 0
    tuned = tmp_path / "tuned"
    start = f"checkpoint={tmp_path / 'run'}"
    assert main(["finetune", start, *SMALL, ruin(1), f"run_dir={tuned}"]) == 0
    results = summary(tuned)
    assert results["weights"]["chosen"] == "start"
    assert results["finetuned_top1"] == results["baselines"]["frozen"]["finetuned_top1"] > 0.8
    assert saved_digests(tuned / "probe.safetensors") == saved_digests(tmp_path / "run")


@pytest.mark.parametrize(
    ("scores", "chosen", "step"),
    [
        ([0.5, 0.7, 0.6], "earlier", 8),
        ([0.5, 0.4, 0.6], "last", 16),
        ([0.5, 0.602, 0.6], "last", 16),
    ],
)
def test_only_a_clear_loss_sets_the_last_weights_aside(tmp_path, monkeypatch, scores, chosen, step):
    script(monkeypatch, scores)
    run = tmp_path / "run"
    assert train_images(run, *npz_data(tmp_path, 40)) == 0
    weights, best = summary(run)["weights"], summary(run)["best"]
    assert (weights["chosen"], weights["step"]) == (chosen, step)
    assert (best["value"], best["start"], best["last"]) == (max(scores), 0.5, 0.6)
    assert torch.load(run / "checkpoints" / weights["checkpoint"])["global_step"] == step


@pytest.mark.parametrize("items", [7, 40, 400])
@pytest.mark.parametrize("tries", [5, 200])
def test_noise_on_a_plateau_rarely_sets_a_run_back(items, tries):
    """Each validation's hits are independent coin tosses, which is the noisiest case."""
    alarms = 0
    for hits in (torch.rand(200, tries + 1, items) < 0.6).double():
        best = int(hits.mean(1).argmax())
        best, last = (Validation(n, hits[n].mean().item(), hits[n]) for n in (best, tries))
        alarms += is_clearly_better(best, last, tries)
    assert alarms <= 0.05 * 200


def test_a_loss_in_one_group_of_many_rows_is_not_clear():
    best, groups = torch.ones(600), torch.arange(600) // 100
    last = Validation(9, 5 / 6, (groups > 0).double())
    assert is_clearly_better(Validation(0, 1.0, best), last, 1)
    assert not is_clearly_better(Validation(0, 1.0, best), last._replace(groups=groups), 1)


def test_a_stopped_run_chooses_as_an_unbroken_one(table, tmp_path):
    words = *overrides(table, "vector"), LABEL, *MANY_HELD_OUT, "epochs=3", ruin(7)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert train(whole, *words) == 0
    assert train(parts, *words, fault("Signal", 14, number=int(signal.SIGTERM))) != 0
    assert saved_digests(parts) == saved_digests(whole)
    for _ in range(2):  # the second time, it has finished already
        assert train(parts, *words, "resume=true") == 0
        assert_same_state(whole, parts)
        assert saved_digests(parts) == saved_digests(whole)
        for key in ("weights", "validation", "linear_top1"):
            assert summary(parts)[key] == summary(whole)[key]


def test_two_processes_choose_alike(table, tmp_path):
    words = *overrides(table, "vector"), LABEL, *MANY_HELD_OUT, ruin(4)
    status, output = finish(
        spawn("train", *SMALL, *words, "trainer.devices=2", f"run_dir={tmp_path}")
    )
    assert status == 0, output
    assert summary(tmp_path)["weights"]["checkpoint"] == "best.ckpt"
    assert summary(tmp_path)["linear_top1"] > 0.8


def test_python_chooses_too_and_can_go_on_from_the_last(tmp_path, monkeypatch):
    script(monkeypatch, [0.9, 0.5])
    npz_data(tmp_path, 40)
    module = ContrastiveModule(encoder := plain_cnn(8, channels=[4, 8], strides=[2, 2]))
    start, seen = encoder.backbone[0].weight.clone(), []
    watch = pl.callbacks.LambdaCallback(
        on_train_start=lambda *_: seen.append(encoder.backbone[0].weight.clone())
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    chores = [callbacks.PeriodicCheckpoint(), watch]
    trainer = pl.Trainer(
        max_epochs=1, accelerator="cpu", callbacks=chores, default_root_dir=tmp_path, **quiet
    )
    trainer.fit(
        module, data := ImageDataModule(tmp_path / "images.npz", image_size=8, batch_size=4)
    )
    assert torch.equal(encoder.backbone[0].weight, start)
    assert torch.equal(load_encoder(tmp_path).backbone[0].weight, start)
    last = load_encoder(tmp_path / "checkpoints/last.ckpt").backbone[0].weight
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, data)
    assert torch.equal(seen[1], last) and not torch.equal(last, start)


@pytest.mark.parametrize("case", ["image", "row", "vector pairs"])
def test_a_collapsed_run_is_refused_unless_its_file_is_named(case, table, tmp_path, capsys):
    words = [word for word in data_of(case, table, tmp_path) if word != LABEL]
    run, output = tmp_path / "run", f"output={tmp_path / 'features.npz'}"
    assert train(run, *words, "data.validation_fraction=0", "epochs=1", ruin(1)) == 0
    assert summary(run)["weights"]["collapsed"] and summary(run)["objective"]["value"] is None
    for command in ("embed", "predict", "export"):
        assert main([command, f"checkpoint={run}"]) == 1
        assert "collapsed" in capsys.readouterr().err
    tower = ["tower=key"] if "data=pairs" in words else []
    assert main(["embed", f"checkpoint={run}/checkpoints/last.ckpt", output, *tower]) == 0


@pytest.mark.parametrize("case", ["image", "row", "vector", "series", "audio"])
def test_random_weights_embed_nothing(case, table, tmp_path, capsys):
    encoders = {"image": "resnet18", "row": "tabular", "vector": "mlp"}
    words = *data_of(case, table, tmp_path)[:3], f"encoder={encoders.get(case, case)}"
    assert main(["embed", *words, f"output={tmp_path}/features.npz"]) == 1
    assert "encoder.pretrained" in capsys.readouterr().err


@pytest.mark.parametrize("case", [*KINDS, "series", "audio", "vector pairs"])
def test_vectors_of_other_weights_are_refused(case, table, tmp_path, monkeypatch, capsys):
    """The start and the last weights of one run are as alike as two sets of weights come."""
    script(monkeypatch, [0.9, 0.5])
    monkeypatch.chdir(tmp_path)
    words = *data_of(case, table, tmp_path), "evaluation.baselines=false"
    assert train("run", *words, "trainer.max_steps=2") == 0
    tower = ["tower=key"] if "data=pairs" in words else []
    for name, saved in {"chosen": "run", "last": "run/checkpoints/last.ckpt"}.items():
        assert main(["embed", f"checkpoint={saved}", *tower, f"output={name}.npz"]) == 0
    assert main(["search", "input=chosen.npz", "query=chosen.npz"]) == 0
    assert main(["search", "input=chosen.npz", "query=last.npz"]) == 1
    assert "other weights" in capsys.readouterr().err
    if case == "row":
        assert main(["search", "input=chosen.npz", "checkpoint=run", f"query={table}"]) == 0
        assert main(["search", "input=last.npz", "checkpoint=run", f"query={table}"]) == 1
        fit = "dimensions=2", "max_steps=1", "logger=none", "run_dir=fit"
        assert main(["density", "input=chosen.npz", *fit]) == 0
        for name, status in {"chosen": 0, "last": 1}.items():
            scoring = f"input={name}.npz", "model=fit", "logger=none", f"run_dir={name}"
            assert main(["density", *scoring]) == status
        assert capsys.readouterr().err.count("other weights") == 2


def test_a_sentence_model_is_not_trained_on_dropout_alone(table, tmp_path, capsys):
    data, plain = overrides(table, "text")[:3], table.parent / "bert"
    model, run = f"encoder.name={sentence_model(plain, tmp_path)}", tmp_path / "run"
    assert train(run, *data, model, "neighbours=0") == 1
    assert "data.positives=none" in capsys.readouterr().err and not (run / "summary.json").exists()
    assert train(run, *data, model, "data.positives=none", "trainer.max_steps=1") == 0
    assert train(tmp_path / "neighbours", *data, model, "trainer.max_steps=1") == 0


@pytest.mark.parametrize(
    ("error", "queries", "scored_on", "expected"),
    [
        (0.17, 500, "test", True),
        (0.06, 9000, "test", False),
        (0.17, 10, "test", False),
        (0.17, 500, "validation", False),
    ],
)
def test_match_probabilities_are_far_off_only_beyond_chance(
    folder, error, queries, scored_on, expected
):
    bins = [{"share": 0.25, "probability": p} for p in (0.1, 0.4, 0.6, 0.9)]
    fit = {"calibration_error": error, "scored_on": scored_on, "bins": bins}
    results = {
        "match_probability": {"query_to_key": fit},
        "sample_sizes": {"query_to_key": queries},
    }
    assert is_far_off(results, "query_to_key") == expected
    fit |= {"weights": [0.0] * 7, "temperature": 0.1, "queries": 500}
    folder.write_summary(results)
    assert (saved_match_model(str(folder.path), "query", "key") is None) == expected
