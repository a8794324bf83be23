import math
import os
import re
import shutil
import signal
import time
from itertools import product

import pytest
from playwright.sync_api import expect, sync_playwright

from contrastive.cli.main import main
from contrastive.reports.report import write_report
from contrastive.runs.run_folder import RunFolder, write_rows
from tests.runs import QUIET as QUIET_RUN
from tests.runs import ROOT, finish, photo_folder, spawn

SCRIPT = "<script>alert(1)</script>"
FILE = '"><img src=x onerror=alert(1)>'  # one file's name cannot hold a slash
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    chromium = next(filter(None, map(shutil.which, names)), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that fails its test on any error, dialog, or request for more than a page."""
    page, trouble = browser.new_page(offline=True), []

    def on_request(request):
        if not (request.url.startswith("file:") and request.url.endswith(".html")):
            trouble.append(request.url)

    page.on("request", on_request)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert trouble == []


def test_names_show_as_text_in_both_reports(page, make_run, tmp_path, png):
    texts = {"warnings": [SCRIPT], "error": SCRIPT, "command": SCRIPT, "choices": {"data": SCRIPT}}
    classes = {"classes": [SCRIPT], "per_class_top1": {SCRIPT: 0.5}}
    folder = make_run(SCRIPT, {"root": FILE}, **texts, **classes)
    folder.append_metrics(3, {SCRIPT: 1})
    folder.write_picture(FILE, png)
    make_run("plain", {"root": "photos"}, choices={"data": SCRIPT})

    page.goto(write_report(tmp_path).as_uri())
    assert FILE in page.locator("tbody td").all_inner_texts()
    assert page.locator("script").count() == 1

    page.get_by_role("link", name=SCRIPT).click()
    page.get_by_text("Accuracy by class").click()
    assert page.locator("#results dt").all_inner_texts() == [SCRIPT]
    assert page.locator("#warnings li").all_inner_texts() == [SCRIPT, SCRIPT]
    assert page.locator("pre").inner_text() == SCRIPT
    assert {SCRIPT, FILE} <= set(page.locator("figcaption b").all_inner_texts())
    assert page.locator("script").count() == 1
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2


def test_the_table_sorts_and_picks_out_curves(page, make_run, tmp_path):
    make_run("a", {"lr": 10}, validation={"linear_top1": 0.09})
    make_run("b", {"lr": 1e-5}, validation={})
    make_run("c", {"lr": 9}, validation={"linear_top1": 0.8})
    page.goto(write_report(tmp_path).as_uri())

    def order(heading=None):
        if heading:
            page.get_by_role("button", name=heading).first.click()
        return "".join(page.locator("tbody a").all_inner_texts())

    assert order() == "cab"
    assert order("Linear probe") == "acb"
    assert order("lr") == "bca"
    assert order("lr") == "acb"
    assert order("Run") == "abc"
    page.locator("tbody tr").first.hover()
    assert page.locator("g:not(.faded) title").all_text_contents() == ["lr=10"]


def sweep(make_run, sizes=(16, 64), seeds=(0, 1)):
    """Runs of 1,280 samples, in one epoch of 2 seconds, whose loss is their size plus the seed."""
    for size, seed in product(sizes, seeds):
        steps = 1280 // size
        rows = [
            {"step": step, "epoch": step / steps, "train/loss": size + seed}
            | {"speed/samples": step * size, "speed/seconds": 2 * step / steps}
            for step in range(1, steps + 1)
        ]
        write_rows(make_run(f"{size}-{seed}", {"batch_size": size, "seed": seed}).metrics, rows)


def line_ends(page):
    """Where each setting's line ends, as a share of the x axis."""
    script = "lines => lines.map(l => [l.textContent, l.getPointAtLength(1e9).x])"
    found = page.locator("path.line").evaluate_all(script)
    return {name: round((x - 44) / 290, 2) for name, x in found}


def test_the_x_axis_switches_and_a_setting_hides(page, make_run, tmp_path):
    sweep(make_run)
    page.goto(write_report(tmp_path).as_uri())
    assert page.locator("path.band").count() == 2
    assert len({line.get_attribute("stroke") for line in page.locator("path.line").all()}) == 2
    assert line_ends(page) == {"batch_size=16": 1, "batch_size=64": 0.25}
    for axis, last_tick in ("Epochs", "1"), ("Seconds", "2"), ("Samples", "1k"):
        page.get_by_role("button", name=axis).click()
        assert set(line_ends(page).values()) == {1}
        assert page.locator("text.x").last.text_content() == last_tick
    page.get_by_role("button", name="batch_size=64").click()
    assert list(line_ends(page)) == ["batch_size=16"]
    assert page.locator("text:not(.x)").last.text_content() == "17.5"  # it has the room to itself


def test_an_open_page_follows_a_running_job(page, make_run, tmp_path):
    sweep(make_run, seeds=[0])
    job = RunFolder(tmp_path / "64-0")
    job.write_summary({"status": "running", "choices": {"head": "nce", "data": "digits"}})
    watcher, file = spawn("report", str(tmp_path), "--watch"), tmp_path / "report.html"
    try:
        while not file.exists() and watcher.poll() is None:
            time.sleep(0.05)
        page.goto(file.as_uri())
        page.get_by_role("button", name="batch_size=16").click()
        page.get_by_role("button", name="Epochs").click()
        job.append_metrics(40, {"epoch": 2, "train/loss": 1})
        expect(page.locator("text.x").last).to_have_text("2", timeout=60_000)
        assert list(line_ends(page)) == ["batch_size=64"]  # the reader's choices have stayed
    finally:
        watcher.send_signal(signal.SIGTERM)
        assert finish(watcher)[0] == 128 + signal.SIGTERM
    assert "data-live-until" not in file.read_text()


def test_long_flat_and_diverged_curves_stay_small_and_finite(page, make_run):
    folder, wild = make_run("a"), [math.nan, math.inf, 1e308, -1e308, 1e90, 1e-320]
    same = {"flat": 0.2, "zero": 0, "nan": math.nan}
    rows = [{"step": i, "long": math.sin(i), "wild": wild[i % 6]} | same for i in range(20_000)]
    write_rows(folder.metrics, rows)
    page.goto(write_report(folder.path).as_uri())
    paths = [path.get_attribute("d") for path in page.locator("path").all()]
    assert len(paths) == 4
    assert all(re.fullmatch(r"M[\d., ]{,2000}h0", path) for path in paths)


def test_names_show_as_text_in_the_pages_of_predict_and_search(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root, classes = tmp_path / "<b>photos", (FILE, "=1+1 &amp; <i>")
    data = photo_folder(root, classes, each=6)
    name = f"{FILE}/<svg onload=alert(1)>.png"
    (root / FILE / "0.png").rename(root / name)
    encoder = f"checkpoint={ROOT}/tests/fixtures/encoder_v1.safetensors"
    assert main(["probe", encoder, *data, *QUIET_RUN, "run_dir=probed"]) == 0
    assert main(["predict", "checkpoint=probed", *data]) == 0
    assert main(["embed", "checkpoint=probed", *data, "output=<u>.npz"]) == 0
    assert main(["search", "input=<u>.npz", "output=pairs.csv", "top=66"]) == 0
    assert main(["search", "input=<u>.npz", "checkpoint=probed", f"query={root}", "top=3"]) == 0

    for file, title, pictures in [
        ("pairs", "<u>.npz", 2 * 66),
        ("hits", "<u>.npz", 4 * 12),
        ("labels", "<b>photos", 2 * 12),
    ]:
        page.goto((tmp_path / f"{file}.html").as_uri())
        assert page.locator("h1").inner_text() == title
        assert name in page.locator("figcaption span").all_inner_texts()
        assert page.locator("script").count() == 1
        assert page.locator("svg, i, u").count() == 0
        loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert loaded == [True] * pictures
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert "\n'=1+1" in (tmp_path / f"{file}.csv").read_text()  # text, to a spreadsheet too
    assert set(page.locator(".class h2").all_inner_texts()) == set(classes)
