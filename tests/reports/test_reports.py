import re

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

from contrastive.errors import UserError
from contrastive.reports.page import render_page
from contrastive.reports.report import write_report
from contrastive.reports.results import results_table, with_gains

UNLABELLED = {"linear_top1": None, "knn_top1": None, "five_shot_top1": None, "validation": {}}


def report(path):
    return write_report(path).read_text("utf-8")


def ranking(page):
    return re.findall(r'href="\./(.*?)/report.html"', page)


def headings(page):
    return re.findall(r"<button>(.*?)</button>", page.replace("<wbr>", ""))


def printed(table):
    lines = Console(width=100).render_lines(table)
    return [" ".join("".join(segment.text for segment in line).split()) for line in lines]


def test_a_run_reads_from_results_to_command(make_run):
    folder = make_run("a", warnings=["Collapse. Try less."], command="contrastive train seed=3")
    folder.append_metrics(3, {"my/measure": 1})
    page = report(folder.path)
    order = ["91.2", "+23.4", "67.8", "Try less", "Loss", "my/measure", "data:image/png", "seed=3"]
    places = [page.index(text, page.index("<main>")) for text in order]
    assert places == sorted(places)


@pytest.mark.parametrize("status", ["running", "stopped", "failed"])
def test_a_run_with_nothing_but_a_status_has_both_reports(folder, status):
    folder.write_summary({"status": status})
    assert status.capitalize() in report(folder.path)
    assert ranking(report(folder.path.parent)) == ["run"]


def test_a_running_run_shows_its_latest_step(make_run):
    folder = make_run("a", status="running", steps=0, total_steps=1200)
    assert "3 of 1,200 steps" in " ".join(report(folder.path).split())


def test_runs_rank_by_validation_and_never_by_test(make_run, tmp_path):
    make_run("a", linear_top1=1.0, validation={})
    make_run("b", linear_top1=0.9, validation={"linear_top1": 0.5})
    make_run("deep/c #1", linear_top1=0.1, validation={"linear_top1": 0.6})
    assert ranking(report(tmp_path)) == ["deep/c%20%231", "b", "a"]
    assert (tmp_path / "deep/c #1/report.html").exists()


@pytest.mark.parametrize(("objective", "order"), [(None, ["b", "a"]), ("uniformity", ["a", "b"])])
def test_without_labels_runs_rank_by_a_label_free_measure(make_run, tmp_path, objective, order):
    for name, uniformity, rank in ("a", -3, 10), ("b", -1, 20):
        measures = {"uniformity": uniformity, "effective_rank": rank}
        make_run(name, **UNLABELLED, label_free=measures, objective={"name": objective})
    page = report(tmp_path)
    assert ranking(page) == order
    assert ">Test<" not in page
    assert "need no labels" in report(tmp_path / "a")


def test_the_table_shows_only_settings_that_someone_changed(make_run, tmp_path):
    for name, head, temperature, seed in ("a", "nce", 0.2, 0), ("b", "sigmoid", 0.1, 1):
        config = {
            "seed": seed,
            "head": {"_target_": head, "temperature": temperature, f"{head}_only": 1},
            "logger": {"name": name},
            "recipe": {"lr": seed},
        }
        make_run(name, config, choices={"head": head, "data": "digits"})
    assert headings(report(tmp_path)) == ["Run", "head", "seed", "Time"]


def test_a_typed_setting_shows_even_where_a_choice_could_explain_it(make_run, tmp_path):
    make_run("a", {"lr": 1, "size": 16}, choices={"data": "digits"})
    make_run("b", {"lr": 2, "size": 32}, choices={"data": "mnist"}, command="train data=mnist lr=2")
    assert headings(report(tmp_path)) == ["Run", "data", "lr", "Time"]


def test_damaged_runs_do_not_spoil_the_comparison(make_run, tmp_path):
    make_run("good")
    make_run("torn").summary.write_text("{")
    make_run("newer", format_version=9)
    odd = make_run("odd", validation=[1], baselines=3, warnings=7, choices="x", linear_top1="?")
    odd.metrics.write_bytes(b"\xff\x00" * 100_000 + b"\n")
    page = report(tmp_path)
    assert ranking(page) == ["good", "odd"]
    assert "torn is left out" in page
    assert "format version 9" in page


def test_a_density_run_keeps_its_own_report(make_run, tmp_path):
    make_run("a")
    density = make_run("density", kind="density")
    density.report.write_text("its own")
    assert ranking(report(tmp_path)) == ["a"]
    assert report(density.path) == "its own"


def test_a_linked_run_counts_once(make_run, tmp_path):
    (tmp_path / "a_link").symlink_to(make_run("run").path)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert ranking(report(tmp_path)) == ["run"]


@pytest.mark.parametrize("name", [".", "missing"])
def test_a_folder_without_runs_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="no runs"):
        write_report(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_another_parts_template_gets_the_style_and_escaping(tmp_path):
    template = tmp_path / "mine.html"
    template.write_text('{% extends "base.html" %}{% block content %}{{ text }}{% endblock %}')
    page = render_page(template, text="<b>")
    assert "&lt;b&gt;" in page
    assert "--accent" in page


def test_the_terminal_table_sets_results_against_baselines(make_run):
    lines = printed(results_table(make_run("a", linear_top5=0.99).read_summary()))
    assert "Trained encoder 91.2 83.4 75.6" in lines
    assert "Untrained encoder 67.8 \N{EN DASH} \N{EN DASH}" in lines
    assert "Linear probe, top-5: 99.0%" in lines
    assert not any("Raw pixels" in line for line in lines)


def test_the_terminal_table_without_labels(make_run):
    lines = printed(results_table(make_run("a", **UNLABELLED).read_summary()))
    assert any(line.startswith("Effective rank 31.5") for line in lines)


@pytest.mark.parametrize("classes", [5, 6])
def test_top5_is_shown_only_above_five_classes(make_run, classes):
    folder = make_run("a", linear_top5=1.0, balanced_top1=0.501, classes=[*"abcdef"][:classes])
    for text in (report(folder.path), " ".join(printed(results_table(folder.read_summary())))):
        assert ("top-5" in text) == (classes > 5)
        assert "Balanced" in text and "50.1" in text


def test_a_pretrained_start_is_not_called_untrained(make_run):
    folder = make_run("a", pretrained=True)
    assert "points against pretrained" in report(folder.path)
    assert "Pretrained encoder 67.8" in " ".join(printed(results_table(folder.read_summary())))


@pytest.mark.parametrize("name", [".", "a"])
def test_an_edited_page_is_not_replaced(make_run, tmp_path, name):
    make_run("a")
    assert report(tmp_path / name)
    (tmp_path / name / "report.html").write_text(edited := report(tmp_path / name) + "my notes")
    with pytest.raises(UserError, match="has changed since"):
        write_report(tmp_path / name)
    assert (tmp_path / name / "report.html").read_text() == edited


def gains(folder):
    found = re.findall(r'<small class="gain".*?>(.*?)</small>', report(folder.path), re.S)
    return [" ".join(re.sub("<.*?>", "", text).split()) for text in found]


def test_a_gain_is_against_the_strongest_baseline_with_a_paired_interval(make_run):
    random = np.random.default_rng(0)
    pixels = random.random(400) < 0.8
    ours, untrained = pixels & (random.random(400) < 0.95), random.random(400) < 0.7

    def scores(right):
        return {"linear_top1": right.mean().item(), "per_item": {"linear_top1": right}}

    baselines = {"untrained": scores(untrained), "pixels": scores(pixels)}
    results = with_gains(scores(ours) | {"baselines": baselines})
    assert "per_item" not in str(results)
    low, high = stats.ttest_rel(1.0 * ours, 1.0 * pixels).confidence_interval()
    difference, margin = pytest.approx((low + high) / 2), pytest.approx((high - low) / 2, rel=0.05)
    expected = {"baseline": "pixels", "difference": difference, "margin": margin}
    assert results["gains"] == {"linear_top1": expected}
    gain, sizes = results["gains"]["linear_top1"], {"linear_top1": 400}
    text = f"{100 * gain['difference']:.1f} ± {100 * gain['margin']:.1f} points against raw pixels"
    assert gains(make_run("a", **results, sample_sizes=sizes)) == [text]
    # Without the items' scores, the two errors add up, and hide the same loss.
    (text,) = gains(make_run("b", **results | {"gains": {}}, sample_sizes=sizes))
    assert text.endswith("against raw pixels, within the error")


def test_pairs_are_set_against_their_strongest_baseline_too(make_run):
    def retrieval(score):
        return {"retrieval": {"query_to_key": {"ndcg_at_10": score}}}

    baselines = {"untrained": retrieval(0.01), "most_popular": retrieval(0.3)}
    widths = {"8": retrieval(0.9)}  # which are no baselines
    folder = make_run("a", **UNLABELLED, **retrieval(0.2), baselines=baselines, widths=widths)
    assert gains(folder) == ["-10.0 points against most popular"]


def test_measures_that_are_no_shares_keep_their_unit_and_direction(make_run, tmp_path):
    for name, error in ("a", 7.5), ("b", 4.25):
        scores = {"linear_r2": -0.5, "linear_mae": error}
        baselines = {"untrained": {"linear_mae": 9.0}, "raw": {"linear_mae": 5.0}}
        changes = {"validation": scores, "objective": {"name": "linear_mae"}}
        folder = make_run(name, **UNLABELLED | scores | changes, baselines=baselines)
    assert ranking(report(tmp_path)) == ["b", "a"]
    assert gains(folder) == ["-0.750 against raw values"]
    assert "Trained encoder -0.500 4.25" in printed(results_table(folder.read_summary()))
