import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from contrastive.reports.report import write_report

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
    """A page that fails its test on any error, dialog, or request for more than a report."""
    page, trouble = browser.new_page(offline=True), []

    def on_request(request):
        if not (request.url.startswith("file:") and request.url.endswith("/report.html")):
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
    assert page.locator("path:not(.faded) > title").all_text_contents() == ["a"]
