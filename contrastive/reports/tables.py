"""results.csv and results.tex: each setting's mean and spread over seeds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from contrastive.reports.comparison import Column, Setting, rows_of
from contrastive.reports.results import LABEL_FREE, SHARES
from contrastive.reports.style import DASH
from contrastive.runs.outputs import MARK, is_own_file
from contrastive.runtime.files import write_csv, write_text
from contrastive.runtime.terminal import warn

OWN_HEADER = re.compile(rb"setting,n,(.*,)?runs\n")
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or one that starts a row is taken for the argument of the line break before it
    DASH: "--",
}


def write_tables(folder: Path, settings: Sequence[Setting]) -> None:
    """A file of either name that another program wrote is left alone."""
    table, latex = folder / "results.csv", folder / "results.tex"
    if _is_free(table, _has_own_header(table)):
        write_csv(table, csv_rows(settings))
    if _is_free(latex, is_own_file(latex)):
        write_text(latex, "\n".join(latex_lines(settings)) + "\n")


def csv_rows(settings: Sequence[Setting]) -> Iterator[list[object]]:
    """Shares are fractions. Test results have no prefix, and a baseline's have its name."""
    baselines = dict.fromkeys(name for s in settings for name in s.runs[0].baselines)
    columns = _columns(settings, "test", "validation", "label_free", *baselines)
    keys = list(dict.fromkeys(key for setting in settings for key in setting.values))
    names = [key if by in ("test", "label_free") else f"{by}_{key}" for by, key in columns]
    yield ["setting", "n", *keys, *(f"{n}_{end}" for n in names for end in ("mean", "sd")), "runs"]
    for setting in settings:
        numbers = [value for column in columns for value in setting.spread(column) or (None, None)]
        yield [
            *(setting.name, len(setting.runs), *map(setting.values.get, keys)),
            *(None if value is None else round(value, 8) for value in numbers),
            setting.jobs,
        ]


def latex_lines(settings: Sequence[Setting]) -> Iterator[str]:
    """A tabular that needs no package: the test results or, failing those, what there is."""
    sources = {"test": "Test results in per cent", "validation": "Validation results in per cent"}
    source = next((name for name in sources if _columns(settings, name)), "label_free")
    columns = _columns(settings, source)
    yield f"% {MARK}. {sources.get(source, 'Label-free measures')}: mean and sd over n seeds."
    yield rf"\begin{{tabular}}{{lr{'r' * len(columns)}}}"
    titles = (_escaped((SHARES | LABEL_FREE)[key].title) for _, key in columns)
    yield from (r"\hline", " & ".join(["Setting", "$n$", *titles]) + r" \\", r"\hline")
    for row in rows_of(settings):
        cells = (row.shown(column, r" $\pm$ ").replace(DASH, "--") for column in columns)
        yield " & ".join([_escaped(row.title), str(len(row.setting.runs)), *cells]) + r" \\"
    yield from (r"\hline", r"\end{tabular}")


def _columns(settings: Sequence[Setting], *sources: str) -> list[Column]:
    columns = ((source, key) for source in sources for key in SHARES | LABEL_FREE)
    return [column for column in columns if any(setting.scores(column) for setting in settings)]


def _escaped(text: str) -> str:
    return "".join(LATEX.get(sign, sign) for sign in " ".join(text.split()))


def _has_own_header(table: Path) -> bool:
    with suppress(OSError), table.open("rb") as file:
        return bool(OWN_HEADER.fullmatch(file.readline()))
    return False


def _is_free(path: Path, is_own: bool) -> bool:
    if path.exists() and not is_own:
        warn(f"{path} was not written by contrastive, and is kept. Move it away to get the table.")
    return is_own or not path.exists()
