"""report.html, for one run or for all the runs under a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from urllib.parse import quote

from contrastive.errors import UserError
from contrastive.reports import comparison, pairs, results
from contrastive.reports.charts import overlaid_charts, run_charts
from contrastive.reports.page import TEMPLATES, data_uri, render_page
from contrastive.reports.record import Record
from contrastive.reports.style import COLOURS, GREY, is_number
from contrastive.reports.tables import write_tables
from contrastive.runs.outputs import is_own_file
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import write_text
from contrastive.runtime.terminal import say

PICTURES = {
    "embedding_map": ("Map of the features", "t-SNE: only nearness has meaning, not size or gaps"),
    "confusion": ("Confusion", "Which classes are taken for which, on the test split"),
    "views": ("Views", "An item, then its views, which should still show the same thing"),
    "neighbours": ("Nearest neighbours", "An item, then those that the encoder puts closest"),
    "similarities": ("Similarities", "The less the two overlap, the better pairs are told apart"),
    "singular_values": ("Singular values", "A cliff means that some directions have collapsed"),
}


def write_report(path: Path, *, print_ranking: bool = False) -> Path:
    """Write `path`/report.html: a run's own, or a comparison of the runs under `path`.

    A comparison comes with results.csv and results.tex. With `print_ranking`, it also lists its
    settings in the terminal, best first.
    """
    folder = RunFolder(path)
    if not folder.holds_a_run():
        return _write_comparison(path, print_ranking)
    run = Record(folder, folder.name)
    if run.kind != "density":
        return _write_run(run)
    if not folder.report.exists():
        raise UserError(f"{path} is a density run without a report. Run it again to make one.")
    return folder.report


def _write_run(run: Record) -> Path:
    files = {file.stem: file for file in sorted(run.folder.pictures.glob("*.png"))}
    pictures = [
        (*PICTURES.get(name, (name, "")), data_uri(files[name].read_bytes()))
        for name in PICTURES | files
        if name in files
    ]
    classes = results.section(run.summary, "per_class_top1").items()
    return _write(
        run.folder.report,
        "run.html",
        run=run,
        name=run.folder.name,
        accuracies=results.accuracies(run.summary),
        item_retrieval=results.item_retrieval(run.summary),
        directions=pairs.directions(run.summary),
        examples=pairs.read_examples(run.folder),
        suspects=pairs.read_examples(run.folder, pairs.SUSPECTS),
        match_probabilities=pairs.match_probabilities(run.summary),
        sizes={
            key: results.sample_size(run.summary, key)
            for key in results.section(run.summary, "sample_sizes")
        },
        top5=results.shown_top5(run.summary),
        start=results.start_name(run.summary),
        per_class=sorted((pair for pair in classes if is_number(pair[1])), key=lambda p: p[1]),
        charts=run_charts(run.curves),
        pictures=pictures,
    )


def _write_comparison(path: Path, print_ranking: bool) -> Path:
    runs, problems = [], []
    for folder in _find_runs(path):
        name = folder.path.relative_to(path).as_posix()
        try:
            run = Record(folder, name)
        except (UserError, OSError) as error:
            problems.append(f"{name} is left out. {error}")
            continue
        if run.kind == "density":
            continue
        runs.append(run)
        if run.status != "finished" or not folder.report.exists():
            with suppress(UserError, OSError):  # someone else's run goes without its link
                _write_run(run)
    if not runs:
        remedy = "Give a run's folder, or a folder with training or probe runs under it."
        raise UserError(" ".join([f"There are no runs to report in {path}.", *problems, remedy]))

    measure = comparison.ranking_measure(runs)
    runs = comparison.ranked(runs, measure)
    colours = dict(zip(runs, chain(COLOURS, repeat(GREY)), strict=False))
    shared, choices = comparison.split_choices(runs)
    groups = comparison.group_by_setting(runs, measure)
    if print_ranking and measure:
        say(comparison.ranking_table(groups, measure))
    page = _write(
        path / "report.html",
        "comparison.html",
        name=path.resolve().name,
        runs=runs,
        problems=problems,
        warnings=comparison.gathered_warnings(runs),
        ranked_by=measure,
        shared=shared,
        choices=choices,
        settings=comparison.differing_settings(runs),
        over_seeds=comparison.rows_of(comparison.finished(groups))
        if len(groups) < len(runs)
        else [],
        leaders=comparison.leaders(groups, measure),
        verdict=comparison.verdict(groups, measure),
        columns=comparison.result_columns(runs),
        colours=colours,
        links={r: quote(os.fsencode(r.name)) for r in runs if r.folder.report.exists()},
        charts=overlaid_charts([(run.name, colours[run], run.curves) for run in runs]),
    )
    write_tables(path, comparison.finished(groups))
    return page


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


def _write(path: Path, template: str, **values: Any) -> Path:
    if path.exists() and not is_own_file(path):
        raise UserError(f"{path} was not written by contrastive. Move it away to make a report.")
    written = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    page = render_page(
        TEMPLATES / template,
        written=written,
        SHARES=results.SHARES,
        PAIR_RETRIEVAL=results.PAIR_RETRIEVAL,
        TEST_ACCURACIES=results.TEST_ACCURACIES,
        RETRIEVAL=results.RETRIEVAL,
        LABEL_FREE=results.LABEL_FREE,
        **values,
    )
    try:
        write_text(path, page)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Free some space, or copy the folder to a "
            "place where you may write."
        ) from error
    return path
