"""Settings over seeds: their means and spreads, the tables, and when a winner is named."""

import csv
import json
import re
import shutil
import subprocess
from functools import partial
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from scipy import stats
from torch.utils.data import DataLoader

from contrastive import ContrastiveModule, Head
from contrastive.encoders import plain_cnn
from contrastive.heads import NCE, InfoNCE, masked_mean
from contrastive.reports.report import write_comparison, write_report
from contrastive.reports.uncertainty import differ_over_seeds, is_clear_gain, margin, paired_margin
from contrastive.runtime.terminal import say
from contrastive.training.callbacks import RunRecorder

CHOICES = {"head": "nce", "data": "digits"}


@pytest.fixture
def sweep(make_run, tmp_path):
    """Makes a run for each rate and seed, whose test accuracy is a tenth below validation's."""

    def make(scores, rows=10_000):
        for rate, own in scores.items():
            for seed, score in enumerate(own):
                make_run(
                    f"{rate}-{seed}",
                    {"seed": seed, "lr": rate},
                    linear_top1=score - 0.1,
                    validation={"linear_top1": score},
                    baselines={"untrained": {"linear_top1": 0.3 + seed / 10}},
                    sample_sizes={"validation": rows},
                )
        say(write_comparison(tmp_path).terminal_table())
        return (tmp_path / "report.html").read_text()

    return make


def table(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


def test_settings_rank_by_their_means_and_the_seed_is_not_one(sweep, tmp_path, capsys):
    scores = {"a_1": [0.9, 0.5, 0.4], "b&c": [0.7, 0.72, 0.74]}
    page = sweep(scores)
    rows = table(tmp_path)
    assert [(row["lr"], row["n"]) for row in rows] == [("b&c", "3"), ("a_1", "3")]
    assert "seed" not in rows[0]
    for row in rows:
        own = np.array(scores[row["lr"]])
        names = "linear_top1_mean", "linear_top1_sd", "validation_linear_top1_mean"
        expected = own.mean() - 0.1, own.std(ddof=1), own.mean()
        assert [float(row[name]) for name in names] == pytest.approx(expected)
        assert float(row["untrained_linear_top1_sd"]) == pytest.approx(0.1)
    latex = (tmp_path / "results.tex").read_text()
    assert r"lr=b\&c & 3 & 62.0 $\pm$ 2.0 &" in latex
    assert r"lr=a\_1 & 3 & 50.0 $\pm$ 26.5 &" in latex
    assert latex.count(r"Untrained encoder & 3 & 40.0 $\pm$ 10.0 & -- & -- \\") == 1
    assert "72.0 ± 2.0" in page
    printed = capsys.readouterr().out
    assert "72.0 ± 2.0" in printed
    assert "seed=" not in printed


@pytest.mark.parametrize(
    ("other", "rows", "verdict", "marked"),
    [
        ([0.70, 0.71, 0.72], 10_000, "lr=a is clearly ahead", 1),
        ([0.70, 0.71, 0.72], 20, "No clear winner", 2),  # too few validation rows
        ([0.50, 0.71, 0.92], 10_000, "No clear winner", 2),  # the seeds disagree
        ([0.80, 0.81, 0.82], 10_000, "No clear winner", 2),
        ([0.70], 10_000, "one seed may be luck", 1),
    ],
)
def test_a_winner_is_named_only_beyond_both_errors(sweep, other, rows, verdict, marked):
    page = sweep({"a": [0.80, 0.81, 0.82], "b": other}, rows)
    assert verdict in page
    assert len(re.findall(r'<td class="[^"]*best', page)) == marked


def test_a_tie_of_single_runs_has_two_winners(sweep):
    assert (
        len(re.findall(r'<td class="[^"]*best', sweep({"a": [0.8], "b": [0.8], "c": [0.2]}))) == 2
    )


def test_only_finished_runs_of_other_seeds_and_known_settings_are_pooled(make_run, tmp_path):
    for name, seed in ("a", 0), ("b", 1), ("again", 1):
        make_run(name, {"seed": seed})
    make_run("stopped", {"seed": 2}, status="stopped")
    make_run("running", {"seed": 5}).write_summary({"status": "running", "choices": CHOICES})
    for seed in 3, 4:
        make_run(f"python{seed}", choices={}).write_config({"seed": seed, "micro_batch_size": None})
    write_report(tmp_path)
    rows = {row["runs"]: row for row in table(tmp_path)}
    assert rows.keys() == {"a,b", "again", "python3", "python4"}
    assert rows["again"]["linear_top1_sd"] == ""


@pytest.mark.parametrize("ending", ["csv", "tex", "pdf", "svg"])
def test_an_edited_table_or_figure_is_kept_and_todays_goes_beside_it(sweep, tmp_path, ending):
    sweep({"a": [0.8], "b": [0.7]})
    file = tmp_path / f"results.{ending}"
    file.write_bytes(edited := (written := file.read_bytes()) + b"% for the paper")
    write_report(tmp_path)
    assert file.read_bytes() == edited
    assert (tmp_path / f"results.new.{ending}").read_bytes() == written


def test_runs_with_other_classes_of_head_are_two_settings(make_run, tmp_path):
    for seed, head in enumerate(["mine.Margin", "mine.Circle"]):
        make_run(str(seed), {"seed": seed, "head": {"_target_": head}})
    write_report(tmp_path)
    names = [(row["setting"], row["n"]) for row in table(tmp_path)]
    assert names == [("head._target_=mine.Margin", "1"), ("head._target_=mine.Circle", "1")]


class Margin(Head):
    def __init__(self, margin):
        super().__init__()
        self.margin = margin

    def loss(self, scores, positive, negative):
        return (self.margin - masked_mean(scores, positive) + masked_mean(scores, negative)).relu()


def test_runs_from_python_are_pooled_by_their_parts(tmp_path):
    heads = [InfoNCE, NCE, partial(Margin, 1.0), partial(Margin, 2.0)]
    for number, (head, seed) in enumerate(product(heads, [0, 1])):
        encoder = plain_cnn(8, channels=[4], strides=[2])
        loader = DataLoader(torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8), batch_size=4)
        flags = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        recorder = RunRecorder(tmp_path / str(number))
        trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=[recorder], **flags)
        trainer.fit(ContrastiveModule(encoder, head=head(), seed=seed), loader)
    write_report(tmp_path)
    assert {row["runs"]: row["setting"] for row in table(tmp_path)} == {
        "0,1": "head._target_=InfoNCE",
        "2,3": "head._target_=NCE",
        "4,5": "head._target_=Margin head.margin=1.0",
        "6,7": "head._target_=Margin head.margin=2.0",
    }


def write_splits(folder, source="photos", members=(1, 2), checksums=(7, 8)):
    validation = {"members": members, "checksums": checksums}
    folder.splits.write_text(json.dumps({"source": source, "splits": {"validation": validation}}))


@pytest.mark.parametrize(
    ("splits", "settings", "is_ranked"),
    [
        ({}, {}, True),
        ({"source": "moved", "members": [5, 6]}, {}, True),  # the same items
        ({"checksums": [3, 4]}, {}, True),  # the same rows, read in another way
        ({"members": [1], "checksums": [7]}, {}, False),
        ({"source": "scans", "checksums": [3, 4]}, {}, False),
        ({}, {"corpus": "more.jsonl"}, False),
    ],
)
def test_only_runs_with_the_same_validation_rows_are_ranked(
    make_run, tmp_path, splits, settings, is_ranked
):
    write_splits(make_run("0", {"lr": 1}, validation={"linear_top1": 0.5}))
    write_splits(make_run("1", {"lr": 2, "data": settings}), **splits)
    page = write_report(tmp_path).read_text()
    assert [row["runs"] for row in table(tmp_path)] == (["1", "0"] if is_ranked else ["0", "1"])
    assert ("is first" in page) == bool(re.search(r'<td class="[^"]*best', page)) == is_ranked
    assert ("2 different validation sets" in page) != is_ranked


def test_the_figure_has_the_swept_number_and_a_line_and_band_for_each_head(make_run, tmp_path):
    for number, (head, size, seed) in enumerate(product(["nce", "$x$"], [16, 64, 256], range(3))):
        config = {"batch_size": size, "seed": seed, "lr": size / 100}  # the rate only follows
        changes = {"choices": {"head": head}, "command": f"train batch_size={size} seed={seed}"}
        make_run(str(number), config, validation={"linear_top1": number / 20}, **changes)
    write_report(tmp_path)
    svg = (tmp_path / "results.svg").read_text()
    texts = set(ElementTree.fromstring(svg).itertext())
    assert {"16", "64", "256", "batch_size", "head=nce", "head=$x$"} <= texts
    assert svg.count('id="FillBetweenPolyCollection') + svg.count('id="PolyCollection') == 2
    assert b"/Type3" not in (tmp_path / "results.pdf").read_bytes()


def probes(make_run, checkpoints=("runs/a", "runs/b")):
    for number, (checkpoint, name) in enumerate(product(checkpoints, ["x", "y", "z"])):
        config = {"checkpoint": checkpoint, "data": {"root": f"/sets/{name}/train"}}
        command = f"contrastive probe checkpoint={checkpoint} data.root=/sets/{name}/train"
        folder = make_run(
            str(number), config, kind="probe", command=command, linear_top1=number / 8
        )
        write_splits(folder, name, checksums=[ord(name)])


def test_checkpoints_by_data_sets_make_a_transfer_table(make_run, tmp_path):
    probes(make_run)
    assert 'id="transfer"' in write_report(tmp_path).read_text()
    assert (tmp_path / "results.csv").read_text().splitlines() == [
        "checkpoint,x/train/linear_top1,y/train/linear_top1,z/train/linear_top1",
        "runs/a,0.0,0.125,0.25",
        "runs/b,0.375,0.5,0.625",
    ]
    assert (tmp_path / "results.tex").read_text().splitlines()[5:8] == [
        r"runs/a & 0.0 & 12.5 & 25.0 \\",
        r"runs/b & 37.5 & 50.0 & 62.5 \\",
        r"Untrained encoder & 67.8 & 67.8 & 67.8 \\",
    ]


def test_names_stay_text_in_the_tables(make_run, tmp_path):
    probes(make_run, ["=1+1", r"[a]_\input{b}&%#$~^", "*é猫"])
    write_report(tmp_path)
    assert table(tmp_path)[0]["checkpoint"] == "'=1+1"
    assert r"{[}a]\_\textbackslash{}input\{b\}\&\%\#\$" in (tmp_path / "results.tex").read_text()
    if shutil.which("pdflatex"):
        document = r"\documentclass{article}\begin{document}\input{results}\end{document}"
        words = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-jobname=paper", document]
        subprocess.run(words, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("size", [1, 10])
def test_the_paired_margin_covers_the_truth_even_where_items_come_in_groups(size):
    random, groups = np.random.default_rng(0), np.arange(100).repeat(size)
    covers = []
    for _ in range(400):
        theirs = random.random(100) < 0.7
        ours = (theirs | (random.random(100) < 0.4)) & (random.random(100) < 0.9)
        ours, theirs = 1.0 * ours[groups], 1.0 * theirs[groups]
        error = (ours - theirs).mean() - (0.82 * 0.9 - 0.7)
        covers.append(abs(error) <= paired_margin(ours, theirs, groups))
    assert np.mean(covers) == pytest.approx(0.955, abs=0.03)


def test_the_test_over_seeds_is_welchs():
    random = np.random.default_rng(0)
    samples = [(random.normal(2, 1, 3), random.normal(0, 0.5, 2 + n % 4)) for n in range(100)]
    expected = [stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05 for a, b in samples]
    assert [differ_over_seeds(a.tolist(), b.tolist()) for a, b in samples] == expected
    assert 20 < sum(expected) < 80


@pytest.mark.parametrize(("share", "count"), [(0.5, 100), (0.9, 1000), (0.7, 30)])
def test_the_margin_covers_the_truth_19_times_in_20(share, count):
    hits = np.arange(count + 1)
    covers = [abs(hit / count - share) <= margin(hit / count, count) for hit in hits]
    assert stats.binom.pmf(hits, count, share)[covers].sum() == pytest.approx(0.95, abs=0.025)


def test_one_more_of_seven_is_no_clear_gain():
    assert not is_clear_gain(5 / 7, 4 / 7, 7)
    assert is_clear_gain(5 / 7, 4 / 7, 700)
