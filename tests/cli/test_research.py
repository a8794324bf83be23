"""`finetune`, suspect labels and match probabilities, through the command line."""

import csv
import json
import signal

import numpy as np
import pytest
import torch

from contrastive.cli.main import main
from contrastive.data.split import Split
from contrastive.training.finetuning import few_of_each
from tests.runs import assert_same_state, fault, photo_folder, summary, train

QUIET = ["logger=none", "monitor.pictures=false", "trainer.accelerator=cpu"]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    """The class is the sign of a product, which a linear probe of few random features misses."""
    folder, x = tmp_path_factory.mktemp("signs"), np.random.default_rng(0).normal(size=(500, 6))
    rows = ({"x": v.tolist(), "label": "same" if v[0] * v[1] > 0 else "other"} for v in x)
    write_rows(folder / "rows.jsonl", rows)
    data = [
        "data=table",
        f"data.root={folder}/rows.jsonl",
        "data.input=x",
        "data.columns.label=label",
    ]
    small = ["encoder.hidden=[32]", "encoder.width=8", "epochs=1", "evaluation.baselines=false"]
    assert main(["train", *data, *small, *QUIET, f"run_dir={folder}/start"]) == 0
    return [f"checkpoint={folder}/start", *data, *QUIET]


def test_finetune_beats_its_probe_and_predict_takes_the_run(signs, tmp_path, capsys):
    run, rates = tmp_path / "run", ["encoder.lr_scale=1", "optimizer.lr=0.02"]
    assert main(["finetune", *signs, *rates, f"run_dir={run}"]) == 0
    found = summary(run)
    assert found["finetuned_top1"] > 0.85 > found["baselines"]["frozen"]["finetuned_top1"] + 0.05
    assert found["labels_used"] == 360  # neither validation nor test rows
    assert found["objective"]["value"] == found["validation"]["finetuned_top1"]
    assert "Sampling error" in capsys.readouterr().out
    assert "points against frozen" in (run / "report.html").read_text()

    table = tmp_path / "labels.csv"
    assert main(["predict", *signs[1:5], f"checkpoint={run}", f"output={table}"]) == 0
    true = [json.loads(line)["label"] for line in open(signs[2].partition("=")[2])]  # noqa: PTH123, SIM115
    assert np.mean([row["label"] == y for row, y in zip(rows_of(table), true, strict=True)]) > 0.85


def test_finetune_on_a_few_images_resumes_exactly(tmp_path):
    data, start = photo_folder(tmp_path / "photos"), tmp_path / "start"
    assert train(start, *data, "epochs=1") == 0
    words = ["finetune", f"checkpoint={start}", *data, *QUIET, "labels_per_class=3", "epochs=3"]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert main([*words, f"run_dir={whole}"]) == 0
    assert main([*words, fault("Signal", 2, number=int(signal.SIGTERM)), f"run_dir={parts}"]) != 0
    assert main(["resume", str(parts), "--trust", "trainer.callbacks=[]"]) == 0
    assert_same_state(whole, parts)
    assert summary(parts)["labels_used"] == 6
    assert summary(parts)["baselines"] == summary(whole)["baselines"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("labels_per_class=2.5", "a share"),
        ("head=nce", "does not read it"),
        ("data.labels=none", "labels"),
    ],
)
def test_finetune_refuses(signs, tmp_path, capsys, setting, cause):
    assert main(["finetune", *signs, setting, f"run_dir={tmp_path}"]) == 1
    assert cause in capsys.readouterr().err


def test_few_labels_are_even_and_nested():
    rows, labels = torch.arange(62), torch.tensor([0] * 40 + [1] * 20 + [2] * 2)
    count, share, other = (
        few_of_each(Split([], rows, {"label": labels}), *how) for how in ((5, 0), (0.1, 0), (5, 1))
    )
    assert count.labels.bincount().tolist() == [5, 5, 2]
    assert share.labels.bincount().tolist() == [4, 2, 1]
    assert torch.isin(share.rows, count.rows).all()
    assert not other.rows.equal(count.rows)


def test_probe_lists_the_wrong_labels_of_every_split(tmp_path):
    data, run = photo_folder(tmp_path / "photos/train", each=14), tmp_path / "run"
    photo_folder(tmp_path / "photos/test", each=4)
    data[1] = f"data.root={tmp_path}/photos"
    # The first four of each class are in both splits, and so leave training.
    for split, true, given, name in ("train", "cat", "dog", "9"), ("test", "dog", "cat", "1"):
        folder = tmp_path / "photos" / split
        (folder / true / f"{name}.png").rename(folder / given / "moved.png")
    words = ["probe", "encoder=small_cnn", "data.image_size=8", "encoder.grid=1", *data, *QUIET]
    assert main([*words, f"run_dir={run}"]) == 0
    found = rows_of(table := run / "suspect_labels.csv")
    assert list(found[0]) == ["path", "label", "predicted", "confidence"]
    assert {(row["path"], row["label"], row["predicted"]) for row in found[:2]} == {
        ("train/dog/moved.png", "dog", "cat"),
        ("test/cat/moved.png", "cat", "dog"),
    }
    assert "dog → cat?" in (run / "report.html").read_text()

    table.write_text(noted := table.read_text().replace("confidence", "confidence,verdict"))
    again = [*words, "evaluation.suspect_labels=false", f"run_dir={run}"]
    assert main(again) == 1
    assert table.read_text() == noted
    table.rename(run / "verdicts.csv")
    assert main(again) == 0
    assert "Suspect labels" not in (run / "report.html").read_text()


def test_search_gives_probabilities_and_no_answer(tmp_path, capsys):
    random, run, hits = np.random.default_rng(0), tmp_path / "run", tmp_path / "hits.csv"
    keys = random.normal(size=(1200, 12))
    rows = [{"q": (k + random.normal(size=12) / 3).tolist(), "a": k.tolist()} for k in keys]
    for name, own in {"pairs": rows[:1000], "asked": rows[1000:], "half": rows[1000:1100]}.items():
        write_rows(tmp_path / f"{name}.jsonl", own)
    data = ["data=pairs", "data.query=q", "data.key=a"]
    splits = [
        f"data.root={tmp_path}/pairs.jsonl",
        "data.validation_fraction=0.25",
        "data.test_fraction=0.2",
    ]
    assert main(["train", *data, *splits, *QUIET, "epochs=2", f"run_dir={run}"]) == 0
    fit = summary(run)["match_probability"]["query_to_key"]
    assert (fit["scored_on"], fit["answers_removed"]) == ("test", 0.5)
    assert "Reliability curve" in (run / "report.html").read_text()
    for name, tower in ("asked", "query"), ("half", "key"):
        files = f"data.root={tmp_path}/{name}.jsonl", f"output={tmp_path}/{name}.npz"
        assert main(["embed", f"checkpoint={run}", *data, *files, f"tower={tower}"]) == 0

    def search(*more, checkpoint=run):
        files = f"input={tmp_path}/half.npz", f"query={tmp_path}/asked.npz", f"output={hits}"
        return main(["search", f"checkpoint={checkpoint}", *files, "top=1", *more])

    assert search() == 0
    said = np.array([float(row["probability"]) for row in rows_of(hits)])
    right = np.array([row["query"] == row["match"] for row in rows_of(hits)])
    assert said.mean() == pytest.approx(right.mean(), abs=0.08)
    assert said[right].mean() > said[~right].mean() + 0.3
    assert search("min_probability=0.5") == 0
    assert len(rows_of(hits)) == (said >= 0.5).sum()
    assert f"No answer for {(said < 0.5).sum()} of 200" in capsys.readouterr().out

    assert main(["resume", str(run), "evaluation.answers_removed=0"]) == 0
    assert search() == 0
    assert np.mean([float(row["probability"]) for row in rows_of(hits)]) > said.mean() + 0.1

    copy = tmp_path / "other.ckpt"  # any weights but a run's last may not be those of the fit
    copy.write_bytes((run / "checkpoints/last.ckpt").read_bytes())
    assert search(checkpoint=copy) == 0
    assert "probability" not in rows_of(hits)[0]
    assert search("min_probability=0.5", checkpoint=copy) == 1
    assert "min_probability needs" in capsys.readouterr().err
