"""report.html, for one run or for all the runs under a folder, and keeping it current."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from contrastive.errors import UserError
from contrastive.reports import charts, paper, results
from contrastive.reports.comparison import Comparison
from contrastive.reports.page import TEMPLATES, data_uri, render_page
from contrastive.reports.record import Record
from contrastive.reports.style import is_number
from contrastive.runs.outputs import REPORT_FILE, Output
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say

Stamp = tuple[tuple[int, int], ...]  # the time and size of each of a run's files

PICTURES = {
    "embedding_map": ("Map of the features", "t-SNE: only nearness has meaning, not size or gaps"),
    "confusion": ("Confusion", "Which classes are taken for which, on the test split"),
    "views": ("Views", "An item, then its views, which should still show the same thing"),
    "neighbours": ("Nearest neighbours", "An item, then those that the encoder puts closest"),
    "similarities": ("Similarities", "The less the two overlap, the better pairs are told apart"),
    "singular_values": ("Singular values", "A cliff means that some directions have collapsed"),
}
WATCHED = ".watched"  # while `watch` renews this file, every writer's page reloads itself
SECONDS_BETWEEN_LOOKS, SECONDS_LIVE = 2.0, 600


class NoRuns(UserError):
    """There is nothing to report yet."""


def write_report(path: Path) -> Path:
    """Write `path`/report.html: a run's, or a comparison of the runs under `path`.

    A comparison comes with results.csv, results.tex, results.pdf and results.svg.
    """
    folder = RunFolder(path)
    if not folder.holds_a_run():
        write_comparison(path)
    elif (run := Record(folder, folder.name)).kind != "density":
        _write_run(run)
    elif not folder.report.exists():
        raise UserError(f"{path} is a density run without a report. Run it again to make one.")
    return folder.report


def write_comparison(path: Path) -> Comparison:
    """The page, the tables and the figure of the runs under `path`."""
    comparison = _write_page(path, _stamps(path))
    _write_results(path, comparison)
    return comparison


def watch(path: Path) -> NoReturn:
    """Write the report whenever a run under `path` changes, until a signal ends the process."""
    say(f"Watching {path}. Open {path / REPORT_FILE}, and stop with Ctrl-C.")
    shown, ended, written_at = None, None, 0.0
    try:
        while True:
            began, stamps = time.monotonic(), _stamps(path)
            if stamps and (stamps != shown or began - written_at > SECONDS_LIVE / 2):
                (path / WATCHED).touch()
                shown, written_at = stamps, began
                with suppress(NoRuns):
                    if RunFolder(path).holds_a_run():
                        write_report(path)
                    else:
                        comparison = _write_page(path, stamps)
                        scored = [run for run in comparison.runs if run.has_ended]
                        if scored != ended:
                            _write_results(path, comparison)
                        ended = scored
            # Most of the time is left to the runs, however many there are.
            time.sleep(max(SECONDS_BETWEEN_LOOKS, 3 * (time.monotonic() - began)))
    finally:
        if shown:
            (path / WATCHED).unlink(missing_ok=True)
            with suppress(UserError):
                write_report(path)


def check_report(path: Path) -> None:
    """Refuse a folder whose report.html is not a report as it was written."""
    if Output(path / REPORT_FILE, "report").obstacle():
        raise UserError(
            f"{path / REPORT_FILE} was not written by contrastive, or has changed since. Move it "
            "away to make a report."
        )


def _write_run(run: Record) -> None:
    files = {file.stem: file for file in sorted(run.folder.pictures.glob("*.png"))}
    pictures = [
        (*PICTURES.get(name, (name, "")), data_uri(files[name].read_bytes()))
        for name in PICTURES | files
        if name in files
    ]
    classes = results.section(run.summary, "per_class_top1").items()
    _write(
        run.folder.path,
        "run.html",
        run=run,
        name=run.folder.name,
        probes=results.probes(run.summary),
        item_retrieval=results.item_retrieval(run.summary),
        directions=results.directions(run.summary),
        sets=[
            (name, results.directions(one), one.get("test_pairs"))
            for name, one in results.sets(run.summary).items()
        ],
        examples=results.read_examples(run.folder),
        suspects=results.read_examples(run.folder, results.SUSPECTS),
        match_probabilities=results.match_probabilities(run.summary),
        top5=results.shown_top5(run.summary),
        per_class=sorted((pair for pair in classes if is_number(pair[1])), key=lambda p: p[1]),
        charts=charts.run_charts(run),
        clocks=[charts.clocks([run])],
        pictures=pictures,
    )


def _write_page(path: Path, stamps: dict[Path, Stamp]) -> Comparison:
    check_report(path)
    runs, problems = [], []
    for folder, stamp in stamps.items():
        name = folder.relative_to(path).as_posix()
        try:
            run = _read(folder.absolute(), name, stamp)
        except (UserError, OSError) as error:
            problems.append(f"{name} is left out. {error}")
            continue
        if run.kind == "density":
            continue
        runs.append(run)
        page_time = _stamp(run.folder.report)[0][0]
        if not page_time or (run.status != "finished" and page_time <= max(stamp)[0]):
            with suppress(UserError, OSError):  # someone else's run goes without its link
                _write_run(run)
    if not runs:
        remedy = "Give a run's folder, or a folder with training or probe runs under it."
        raise NoRuns(" ".join([f"There are no runs to report in {path}.", *problems, remedy]))
    comparison = Comparison(runs)
    _write(
        path,
        "comparison.html",
        name=path.resolve().name,
        comparison=comparison,
        problems=problems,
        transfer=paper.transfer_table(comparison),
        links={r: quote(os.fsencode(r.name)) for r in runs if r.folder.report.exists()},
        charts=charts.overlaid_charts(comparison.settings),
        clocks=[charts.clocks(setting.runs) for setting in comparison.settings],
    )
    return comparison


def _write_results(path: Path, comparison: Comparison) -> None:
    _result_file(path, "csv").write_csv(paper.csv_rows(comparison))
    _result_file(path, "tex").write(paper.latex(comparison))
    drawn = paper.figure(comparison)
    for ending in ("pdf", "svg"):
        if drawn:
            _result_file(path, ending).write(drawn[ending])
        else:
            Output(path / f"results.{ending}", "report").remove()


def _result_file(folder: Path, ending: str) -> Output:
    """A file that the user made or edited, as for a paper, stays. Today's goes beside it."""
    output = Output(folder / f"results.{ending}", "report")
    if output.obstacle() is None:
        return output
    beside = Output(folder / f"results.new.{ending}", "report")
    say(f"{output.path} is not as contrastive wrote it, and is kept. See {beside.path}.")
    return beside


@lru_cache(maxsize=1024)
def _read(folder: Path, name: str, stamp: Stamp) -> Record:
    """A run is read again only once its files have changed."""
    return Record(RunFolder(folder), name)


def _stamps(path: Path) -> dict[Path, Stamp]:
    return {
        run.path: _stamp(run.summary, run.metrics, run.config, run.splits)
        for run in _find_runs(path)
    }


def _stamp(*files: Path) -> Stamp:
    found = dict.fromkeys(files, (0, 0))
    for file in files:
        with suppress(OSError):
            found[file] = ((status := file.stat()).st_mtime_ns, status.st_size)
    return tuple(found.values())


def _find_runs(path: Path) -> Iterator[RunFolder]:
    seen = set()
    for parent, children, _ in os.walk(path, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a second link to one run, or a loop
            children.clear()
            continue
        seen.add(real)
        folder = RunFolder(Path(parent))
        with suppress(OSError):
            if folder.holds_a_run():
                yield folder
                children[:] = set(children) - {folder.wandb.name}
        visible = (child for child in children if not child.startswith("."))
        children[:] = sorted(visible, key=lambda c: ((folder.path / c).is_symlink(), c.zfill(9)))


def _write(folder: Path, template: str, **values: object) -> None:
    check_report(folder)
    watched_at = max(_stamp(*(one / WATCHED for one in (folder, *folder.resolve().parents))))[0]
    page = render_page(
        TEMPLATES / template,
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        live_until=watched_at // 10**9 + SECONDS_LIVE if watched_at else None,
        MEASURES=results.MEASURES,
        **values,
    )
    try:
        Output(folder / REPORT_FILE, "report").write(page)
    except OSError as error:
        raise UserError(
            f"Cannot write {folder / REPORT_FILE}: {error.strerror}. Free some space, or copy the "
            "folder to a place where you may write."
        ) from error
