"""Settings over seeds: their means and spreads, the tables, and when a winner is named."""

import csv
import re

import numpy as np
import pytest
from scipy import stats

from contrastive.reports.report import write_report
from contrastive.reports.uncertainty import differ_over_seeds, is_clear_gain, margin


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
        return write_report(tmp_path, print_ranking=True).read_text()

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
    assert "0.720 ± 0.0200" in printed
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
    for seed in 3, 4:
        make_run(f"python{seed}", choices={}).write_config({"seed": seed, "micro_batch_size": None})
    write_report(tmp_path)
    rows = {row["runs"]: row for row in table(tmp_path)}
    assert rows.keys() == {"a,b", "again", "python3", "python4"}
    assert rows["again"]["linear_top1_sd"] == ""


@pytest.mark.parametrize("name", ["results.csv", "results.tex"])
def test_tables_replace_only_their_own_files(sweep, tmp_path, capsys, name):
    sweep({"a": [0.8]})
    sweep({"b": [0.7]})
    assert "lr=b" in (tmp_path / name).read_text()
    (tmp_path / name).write_text("setting,n,runs,my notes\n")
    write_report(tmp_path)
    assert (tmp_path / name).read_text() == "setting,n,runs,my notes\n"
    assert "kept" in capsys.readouterr().out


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
