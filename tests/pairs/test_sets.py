"""Several sets of pairs in one run."""

import signal
from itertools import islice

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from contrastive import ContrastiveModule, PairDataModule
from contrastive.cli.main import main
from contrastive.data import load_data
from contrastive.data.order import SetOrder
from contrastive.data.sources.pairs import read_pairs
from contrastive.encoders import VectorEncoder
from contrastive.errors import UserError
from contrastive.evaluation.retrieval import Measures
from contrastive.training.results.sets import mean_measures
from tests.kinds.tables import QUIET, write_csv
from tests.pairs.tables import arguments, caption_table, log_table, text_table, train, write_rows
from tests.published.commands import beir_folder
from tests.runs import assert_same_state, checkpoint, fault, finish, spawn, summary
from tests.tiny_models import tiny_model

VECTORS = "data.root=[a.jsonl,b.csv]", "data.query=[x,u]", "data.key=[y,v]"


def vectors(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 4)).round(3)
    return list(zip(x.tolist(), (x @ np.tri(4, 6)).round(3).tolist(), strict=True))


@pytest.fixture(autouse=True)
def two_sets(tmp_path, monkeypatch):
    """They differ in format, headings and size, and only the second has splits of its own."""
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", [{"x": x, "y": y} for x, y in vectors(100, 0)])
    splits = ["train"] * 12 + ["val"] * 6 + ["test"] * 7
    rows = zip(vectors(25, 1), splits, strict=True)
    write_csv(tmp_path / "b.csv", [{"u": u, "v": v, "split": split} for (u, v), split in rows])


def names(split, role="query"):
    column, numbers = split.side(role)
    return {column.names[number] for number in numbers.tolist()}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_batch_is_of_one_set_on_all_ranks_and_the_order_begins_anywhere(ranks):
    sets = torch.tensor([0] * 50 + [2] * 20 + [3] * 5)
    order = SetOrder.over(sets, 8 // ranks, 0, ranks)
    by_rank = [list(islice(order.batches(0, rank), 18)) for rank in range(ranks)]
    steps = [torch.cat(step) for step in zip(*by_rank, strict=True)]
    drawn = [sets[step].unique().item() for step in steps]
    assert order.per_epoch == 9 and sorted(drawn[:9]) == [0] * 6 + [2] * 2 + [3]
    assert drawn[:9] != drawn[9:]
    assert len(torch.cat(steps[:9]).unique()) == 48 + 16 + 5 // ranks * ranks
    assert all(map(torch.equal, order.batches(7, ranks - 1), by_rank[-1][7:]))


def test_each_set_counts_alike_in_the_mean():
    large, small = Measures({"mrr": torch.ones(9)}), Measures({"mrr": torch.zeros(1)})
    assert mean_measures([large, Measures(), small])["mrr"] == pytest.approx(0.5)


@pytest.mark.parametrize("passage", ["none", 5])
def test_each_set_is_scored_as_it_would_be_alone(tmp_path, passage):
    beir_folder("beir")
    text_table(tmp_path)
    words = "evaluate", f"model={tiny_model('bert', tmp_path)}", f"data.passage={passage}", *QUIET
    texts = "data=pairs", "data.query=q", "data.key=a", "data.test_fraction=0.3"
    assert main([*words, *texts, "data.root=[texts.jsonl,beir]", "run_dir=both"]) == 0
    assert main([*words, *texts, "data.root=texts.jsonl", "run_dir=texts"]) == 0
    assert main([*words, "data=beir", "data.root=beir", "run_dir=alone"]) == 0
    both = summary(tmp_path / "both")
    for name, run in (("texts", "texts"), ("beir", "alone")):
        ours, alone = both["sets"][name], summary(tmp_path / run)
        assert ours["columns"] == alone["columns"] and ours["test_pairs"] == alone["test_pairs"]
        for found, wanted in (
            (ours, alone),
            (ours["baselines"]["bm25"], alone["baselines"]["bm25"]),
        ):
            for way, scores in wanted["retrieval"].items():
                assert found["retrieval"][way] == pytest.approx(scores, abs=1e-6)
    each = [one["validation"]["ndcg_at_10"] for one in both["sets"].values()]
    assert both["objective"]["value"] == pytest.approx(np.mean(each))


def test_what_one_set_holds_out_is_not_trained_on_in_another(tmp_path):
    first = [{"q": f"is it {n}", "a": f"it is {n}", "who": f"p{n // 2}"} for n in range(60)]
    second = [{"ask": f"and so {n}", "a": f"so {n}", "who": f"x{n}"} for n in range(30)]
    second[0]["ask"], second[1]["who"] = "Is it 7?", "p20"
    second[2] |= {"ask": "it is 9", "a": "is it 9"}
    write_rows(tmp_path / "a.jsonl", [row | {"split": "train"} for row in first])
    splits = ["test"] * 10 + ["train"] * 20
    write_csv(tmp_path / "b.csv", [r | {"split": s} for r, s in zip(second, splits, strict=True)])
    table = read_pairs(["a.jsonl", "b.csv"], ["q", "ask"], "a", columns={"group": "who"})
    fractions = {"test_fraction": 0, "validation_fraction": 0}
    data, kept = (load_data(table, leaks=leaks, **fractions) for leaks in ("mend", "keep"))
    assert names(kept.train) - names(data.train) == {f"is it {n}" for n in (7, 9, 40, 41)}
    assert len(data.test) == 10


def test_each_set_has_its_own_files_and_hard_negatives(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        caption_table(tmp_path / name, extra=f"{name} ")
    (tmp_path / "b" / "0.png").unlink()
    table = read_pairs(["a/captions.jsonl", "b/captions.jsonl"], "caption", "image")
    data = load_data(table, image_size=8)
    assert [one.name for one in data.table.sets] == ["a/captions.jsonl", "b/captions.jsonl"]
    assert list(data.skipped) == ["b/0.png"] and len(data.train.key.column) == 60

    text_table(tmp_path)
    write_rows(tmp_path / "more.jsonl", [{"q": f"so {n}", "a": f"it is {n}"} for n in range(9)])
    table = read_pairs(["more.jsonl", "texts.jsonl"], "q", "a", [None, "hard"])
    rows, keys = table.negatives.tolist()
    assert len(rows) == 12 and all(" cat " in table.column.names[table.numbers[0][r]] for r in rows)
    assert all(table.columns[1].names[key].endswith(" mat") for key in keys)


@pytest.mark.parametrize(
    ("root", "query", "key", "options", "message"),
    [
        (["a.jsonl", "b.csv"], ["x"], "y", {}, "1 values for the 2 sets"),
        (["a.jsonl", "./a.jsonl"], "x", "y", {}, "twice"),
        (["a.jsonl", "texts.jsonl"], ["x", "q"], ["y", "a"], {}, "share their towers"),
        (["log.jsonl"], "user", "film", {}, "must be one log"),
        (["texts.jsonl", "s.csv"], "q", "a", {"columns": {"score": [None, "s"]}}, "no minimum"),
        (["texts.jsonl", "s.csv"], "q", "a", {"columns": {"time": [None, "s"]}}, "some sets"),
    ],
)
def test_sets_that_cannot_share_a_run_are_refused(tmp_path, root, query, key, options, message):
    text_table(tmp_path), log_table(tmp_path)
    write_csv(tmp_path / "s.csv", [{"q": f"is {n}", "a": f"so {n}", "s": n} for n in range(9)])
    with pytest.raises(UserError, match=message):
        read_pairs(root, query, key, **options)


def test_a_run_resumes_exactly_and_later_commands_read_its_sets(tmp_path, monkeypatch, capsys):
    words = *VECTORS, "noise=queue", "noise.size=32", "head=nce"
    assert train("whole", *words) == 0
    assert train("parts", *words, fault("Signal", 8, number=int(signal.SIGTERM))) == 143
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert main(["resume", "../parts", "--trust", "~trainer.callbacks"]) == 0
    assert_same_state(whole := tmp_path / "whole", tmp_path / "parts")

    sets = (results := summary(whole))["sets"]
    assert [(s["train_pairs"], s["test_pairs"]) for s in sets.values()] == [(85, 10), (12, 7)]
    assert sets["b"]["baselines"]["chance"]["retrieval"]["query_to_key"]["hit_at_1"] == (
        pytest.approx(1 / 7)
    )
    assert sets["a"]["gains"] and results["gains"]
    assert "<h3>b</h3>" in (page := (whole / "report.html").read_text()) and "u to v" in page

    scoring = "evaluate", f"checkpoint={whole}", *QUIET
    assert main([*scoring, "run_dir=both"]) == 0
    assert main([*scoring, "data.root=../a.jsonl", "run_dir=a"]) == 0
    both, alone = (summary(tmp_path / "elsewhere" / run) for run in ("both", "a"))
    assert both["sets"]["b"]["retrieval"] == sets["b"]["retrieval"]
    assert alone["retrieval"] == sets["a"]["retrieval"]
    embedding = "embed", f"checkpoint={whole}", "tower=key", "output=keys.npz"
    assert main([*embedding, "data.root=../b.csv"]) == 0
    assert len(np.load("keys.npz")["embeddings"]) == 25
    for command in (embedding, ("mine", f"checkpoint={whole}", "output=mined")):
        capsys.readouterr()
        assert main(list(command)) == 1
        assert "Name one in data.root" in " ".join(capsys.readouterr().err.split())


def test_two_processes_stop_resume_and_train_as_one_does(tmp_path):
    words = *VECTORS, "data.validation_fraction=0.1", "epochs=1"
    two = *words, "trainer.devices=2", "batch_size=8"
    process = spawn(
        *arguments(tmp_path / "two", *two, fault("Signal", 2, number=int(signal.SIGTERM)))
    )
    assert train("one", *words) == 0
    assert finish(process)[0] == 143
    status, output = finish(spawn(*arguments(tmp_path / "two", *two, "resume=true")))
    assert status == 0, output
    one, other = (checkpoint(tmp_path / name)["state_dict"] for name in ("one", "two"))
    torch.testing.assert_close(other, one, rtol=0, atol=1e-4)


def test_in_python():
    data = PairDataModule(["a.jsonl", "b.csv"], ["x", "u"], ["y", "v"], batch_size=16)
    towers = [VectorEncoder.standardizing(data.training_items(role)) for role in ("query", "key")]
    flags = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = pl.Trainer(max_epochs=1, **flags)
    trainer.fit(ContrastiveModule(towers[0], key_encoder=towers[1]), data)
    assert (
        trainer.global_step == 85 // 16 + 1 and "validation/ndcg_at_10" in trainer.callback_metrics
    )
    assert all(len(batch.extras["set"].unique()) == 1 for batch in data.val_dataloader())
