import math
import re

import pytest
from rich.console import Console

from contrastive.errors import UserError
from contrastive.reports.page import render_page
from contrastive.reports.report import write_report
from contrastive.reports.results import results_table
from contrastive.runs.run_folder import write_rows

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


def test_long_flat_and_diverged_curves_stay_small_and_finite(make_run):
    folder = make_run("a")
    wild = [math.nan, math.inf, 1e308, -1e308, 1e90, 1e-320]
    rows = [
        {
            "step": i,
            "long": math.sin(i),
            "flat": 0.2,
            "zero": 0,
            "wild": wild[i % 6],
            "nan": wild[0],
        }
        for i in range(20_000)
    ]
    write_rows(folder.metrics, rows)
    paths = re.findall(r' d="(.*?)"', report(folder.path))
    assert len(paths) == 4
    assert all(re.fullmatch(r"M[\d., ]{,2000}h0", path) for path in paths)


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
    assert "Test, %" not in page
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


def test_someone_elses_page_is_not_replaced(make_run, tmp_path):
    make_run("a")
    assert report(tmp_path) and report(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="not written by contrastive"):
        write_report(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
