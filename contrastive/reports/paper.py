"""A sweep's results as a paper needs them: tables in CSV and LaTeX, and a figure."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from contrastive.reports.comparison import Comparison, Row, Setting
from contrastive.reports.record import Column
from contrastive.reports.results import MEASURES, PROBES
from contrastive.reports.style import DASH, colour
from contrastive.runs.outputs import MARK
from contrastive.tracking.allow_list import LITERAL, public_name, public_text
from contrastive.tracking.dashboard import Cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DATA_KEYS = ("data", "data.root")  # which name a data set
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or one that starts a row is taken for an argument of the line break before it
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    DASH: "--",
}
PDFLATEX_SETS = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿ]")  # in its default font encoding
COLUMN_WIDTH = 3.25  # inches, in a two-column paper
MARKERS, DASHES = "osD^vPX", ("-", "--", ":", "-.")  # which tell lines apart in grey too
PAPER_STYLE = {
    "font.size": 8,
    "text.color": "black",
    "axes.edgecolor": "black",
    "axes.labelcolor": "black",
    "axes.spines.left": True,
    "xtick.color": "black",
    "xtick.labelcolor": "black",
    "ytick.labelcolor": "black",
    "ytick.left": True,
    "pdf.fonttype": 42,  # publishers refuse matplotlib's default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "contrastive",
}


class Transfer(NamedTuple):
    """Models by data sets. A cell is a test result, by that data set's objective."""

    measures: dict[str, str]  # data set -> measure
    models: dict[str, dict[str, Setting]]  # model -> data set -> its runs

    def rows(self, sign: str = " ± ") -> Iterator[list[str]]:
        """The header, the models, and then the baselines: each once if all models share it."""
        yield ["Model", *(f"{name} ({MEASURES[key].title})" for name, key in self.measures.items())]
        baselines: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
        for model, settings in self.models.items():
            yield [model, *self._cells({k: Row(model, s) for k, s in settings.items()}, sign)]
            for name, setting in settings.items():
                for baseline in (run := setting.scored[0]).baselines:
                    title = run.baseline_title(baseline)
                    baselines[title][model][name] = Row(title, setting, baseline)
        for title, by_model in baselines.items():
            cells = {model: self._cells(rows, sign) for model, rows in by_model.items()}
            if len(set(cells.values())) == 1:
                yield [title, *cells.popitem()[1]]
            else:
                yield from ([f"{title} ({model})", *row] for model, row in cells.items())

    def _cells(self, rows: dict[str, Row], sign: str) -> tuple[str, ...]:
        return tuple(
            rows[name].shown(("test", key), sign) if name in rows else DASH
            for name, key in self.measures.items()
        )


def transfer_table(comparison: Comparison) -> Transfer | None:
    """If saved or published models were scored on several data sets."""
    settings = comparison.finished
    runs = [setting.scored[0] for setting in settings]
    places = [run.settings.get("data.root", "null") for run in runs]
    places = [
        run.choices.get("data", "data") if place == "null" else place
        for run, place in zip(runs, places, strict=True)
    ]
    is_scoring = all(run.kind in ("probe", "evaluate") and run.results["test"] for run in runs)
    if not is_scoring or len(set(places)) < 2:
        return None
    table, names = Transfer({}, defaultdict(dict)), _short_names(places)
    for setting, run, place in zip(settings, runs, places, strict=True):
        tested, name = run.results["test"], names[place]
        table.measures.setdefault(
            name, run.objective if run.objective in tested else next(iter(tested))
        )
        values = {key: value for key, value in setting.values.items() if key not in DATA_KEYS}
        model = " ".join(
            v if k in ("checkpoint", "model") else f"{k}={v}" for k, v in values.items()
        )
        sources = (run.settings.get(key, "null") for key in ("checkpoint", "model", "encoder.name"))
        model = model or next((source for source in sources if source != "null"), "The model")
        if name in table.models[model]:  # a repeated job would be hidden
            return None
        table.models[model][name] = setting
    return table


def csv_rows(comparison: Comparison) -> list[list[Cell]]:
    """The transfer table if there is one, or else `setting_rows`. Shares are fractions."""
    if not (transfer := transfer_table(comparison)):
        return setting_rows(comparison)
    has_seeds = any(len(setting.scored) > 1 for setting in comparison.finished)
    ends = ("", "_sd") if has_seeds else ("",)
    header = [f"{name}/{key}{end}" for name, key in transfer.measures.items() for end in ends]
    rows: list[list[Cell]] = [["checkpoint", *header]]
    for model, settings in transfer.models.items():
        cells = [_numbers(settings.get(name), ("test", k)) for name, k in transfer.measures.items()]
        rows.append([model, *(value for cell in cells for value in cell[: len(ends)])])
    return rows


def setting_rows(comparison: Comparison) -> list[list[Cell]]:
    """A header, and a row for each finished setting. Only test results have no prefix."""
    settings = comparison.finished
    baselines = dict.fromkeys(name for s in settings for name in s.scored[0].baselines)
    columns = _columns(settings, "test", "validation", "label_free", *baselines)
    keys = list(dict.fromkeys(key for setting in settings for key in setting.values))
    names = [key if by in ("test", "label_free") else f"{by}_{key}" for by, key in columns]
    header = [f"{name}_{end}" for name in names for end in ("mean", "sd")]
    rows: list[list[Cell]] = [["setting", "n", *keys, *header, "runs"]]
    for setting in settings:
        numbers = [value for column in columns for value in _numbers(setting, column)]
        values = map(setting.values.get, keys)
        rows.append([setting.name, len(setting.scored), *values, *numbers, setting.jobs])
    return rows


def public_rows(comparison: Comparison) -> list[list[Cell]]:
    """`setting_rows` for a dashboard, with a job's number for each value that must stay here."""
    header, *rows = setting_rows(comparison)
    public = [header[:-1]]
    for number, (setting, row) in enumerate(zip(comparison.finished, rows, strict=True)):
        job = setting.runs[0].name if setting.runs[0].name.isdigit() else number
        cells = [
            public_text(str(key), cell, job) if isinstance(cell, str) else cell
            for key, cell in zip(header[1:-1], row[1:-1], strict=True)
        ]
        public.append([public_name(setting.values, job), *cells])
    return public


def latex(comparison: Comparison) -> str:
    """A tabular that needs no package: the test results or, failing those, what there is."""
    settings = comparison.finished
    source = next((s for s in ("test", "validation") if _columns(settings, s)), "label_free")
    if transfer := transfer_table(comparison):
        header, *rows = transfer.rows()
        head = [_escaped(title) for title in header]
    else:
        columns = _columns(settings, source)
        columns = [one for one in columns if one[1] in PROBES] or columns  # to fit on a page
        head = ["Setting", "$n$", *(_escaped(MEASURES[key].title) for _, key in columns)]
        rows = [
            [row.title, str(len(row.setting.scored)), *map(row.shown, columns)]
            for row in comparison.rows()
        ]
    lines = [
        f"% {MARK}. {source.capitalize()} results, shares in per cent: mean and sd over seeds.",
        rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
        *(r"\hline", " & ".join(head) + r" \\", r"\hline"),
        *(
            " & ".join([_escaped(name), *map(_latex_number, cells)]) + r" \\"
            for name, *cells in rows
        ),
        *(r"\hline", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"


def figure(comparison: Comparison) -> dict[str, bytes]:
    """By format: the objective against the swept number, or by setting if no number was swept."""
    from contrastive.reports.figures import canvas

    measure = next((ranking.measure for ranking in comparison.rankings if ranking.measure), None)
    settings = [setting for setting in comparison.finished if measure and setting.scores(measure)]
    if measure is None or len(settings) < 2:
        return {}
    settings.sort(key=lambda setting: setting.runs[0].name.zfill(9))
    source, key = measure
    title = MEASURES[key].title + (" (%)" if MEASURES[key].is_share else "")
    title = f"{title}\non validation" if source == "validation" else title
    swept, files = _swept_number(settings), {}
    with canvas(2.2, COLUMN_WIDTH, PAPER_STYLE) as axes:
        if swept:
            _draw_lines(axes, settings, measure, swept)
            axes.set(xlabel=_label({swept: ""}), ylabel=title)
        else:
            _draw_dots(axes, settings, measure)
            axes.set(xlabel=title)
        for ending, undated in {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.items():
            axes.figure.savefig(file := io.BytesIO(), format=ending, metadata=undated)  # type: ignore[union-attr]
            files[ending] = file.getvalue()
    return files


def _draw_lines(axes: "Axes", settings: Sequence[Setting], measure: Column, swept: str) -> None:
    lines = defaultdict(list)
    for setting in settings:
        others = {key: value for key, value in setting.values.items() if key != swept}
        lines[_label(others)].append((float(setting.values[swept]), *_plotted(setting, measure)))
    # A search draws every number anew, and its trials are points, not lines.
    if len(lines) > len(MARKERS) and all(len(points) == 1 for points in lines.values()):
        lines = defaultdict(list, {"": [points[0] for points in lines.values()]})
        dashes: Iterator[str] = iter([""])
    else:
        dashes = cycle(DASHES)
    handles = []
    for number, (points, marker) in enumerate(zip(lines.values(), cycle(MARKERS))):
        x, mean, sd = zip(*sorted(points), strict=True)
        dash = next(dashes)
        style = {"linestyle": dash, "marker": marker, "markersize": 3.5, "linewidth": 1.2}
        handles += axes.plot(x, mean, color=colour(number), **style)  # type: ignore[arg-type]
        low, high = ([m + sign * s for m, s in zip(mean, sd, strict=True)] for sign in (-1, 1))
        # With the line's dashes along its edges, which tell overlapping bands apart.
        shades = {"facecolor": (colour(number), 0.14), "edgecolor": (colour(number), 0.6)}
        if any(sd):
            axes.fill_between(x, low, high, linewidth=0.4, linestyle=dash or "-", **shades)  # type: ignore[arg-type]
    ticks = sorted({point[0] for points in lines.values() for point in points})
    if ticks[0] > 0 and _unevenness([math.log(x) for x in ticks]) < _unevenness(ticks):
        axes.set_xscale("log")
    if len(ticks) <= 7:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    axes.grid(axis="y")
    if len(lines) > 1:
        columns = 2 if max(map(len, lines)) <= 20 else 1
        axes.figure.legend(handles, list(lines), loc="outside upper center", ncols=columns)
        axes.figure.set_figheight(2.1 + 0.17 * math.ceil(len(lines) / columns))  # type: ignore[union-attr]


def _draw_dots(axes: "Axes", settings: Sequence[Setting], measure: Column) -> None:
    mean, sd = zip(*(_plotted(setting, measure) for setting in settings), strict=True)
    places = range(len(settings))
    axes.errorbar(mean, places, xerr=sd, fmt="o", color=colour(0), markersize=3.5, linewidth=1.2)
    axes.set_yticks(places, [_label(s.values, 26) or s.jobs[-26:] for s in settings])
    axes.set_ylim(len(settings) - 0.5, -0.5)
    axes.grid(axis="x")
    axes.figure.set_figheight(0.7 + 0.22 * len(settings))  # type: ignore[union-attr]


def _plotted(setting: Setting, measure: Column) -> tuple[float, float]:
    """The mean and sd, in the axis's unit."""
    mean, sd = setting.spread(measure) or (math.nan, None)
    scale = 100 if MEASURES[measure[1]].is_share else 1
    return scale * mean, scale * (sd or 0)


def _swept_number(settings: Sequence[Setting]) -> str | None:
    """Of the keys that are numbers in every setting, the one with the most values."""
    counts = {}
    for key in settings[0].values:
        values = {setting.values.get(key, "") for setting in settings}
        if all(re.fullmatch(r"-?\d+(\.\d+)?(e[+-]?\d+)?", value) for value in values):
            counts[key] = len(values)
    return max((key for key in counts if counts[key] > 1), key=counts.__getitem__, default=None)


def _unevenness(ticks: Sequence[float]) -> float:
    """The widest gap between sorted ticks, as a share of their range."""
    return max(b - a for a, b in pairwise(ticks)) / (ticks[-1] - ticks[0])


def _label(values: dict[str, str], longest: int = 44) -> str:
    """Settings in a figure. Where room is short, words go without their keys and folders."""
    words = [
        value.rpartition(".")[2] if key.endswith("._target_") else f"{key}={value}".rstrip("=")
        for key, value in values.items()
    ]
    if len(", ".join(words)) > longest:
        words = [
            word if LITERAL.fullmatch(value) else "/".join(word.split("=", 1)[-1].split("/")[-2:])
            for word, value in zip(words, values.values(), strict=True)
        ]
    text = " ".join(", ".join(words).split()).encode(errors="replace").decode()
    return text if len(text) <= longest else f"\N{HORIZONTAL ELLIPSIS}{text[1 - longest :]}"


def _short_names(paths: Sequence[str]) -> dict[str, str]:
    """The fewest last parts of the paths that tell them apart."""
    parts = {path: PurePath(path).parts for path in paths}
    for count in range(1, max(map(len, parts.values()))):
        names = {path: "/".join(parts[path][-count:]) for path in parts}
        if len(set(names.values())) == len(names):
            return names
    return {path: path for path in paths}


def _columns(settings: Sequence[Setting], *sources: str) -> list[Column]:
    columns = ((source, key) for source in sources for key in MEASURES)
    return [column for column in columns if any(setting.scores(column) for setting in settings)]


def _numbers(setting: Setting | None, column: Column) -> list[float | None]:
    spread = (setting.spread(column) if setting else None) or (None, None)
    return [None if value is None else round(value, 8) for value in spread]


def _latex_number(cell: str) -> str:
    return re.sub(r"^-", "$-$", cell).replace("±", r"$\pm$").replace(DASH, "--")


def _escaped(text: str) -> str:
    """A letter that pdfLaTeX cannot set is there its code point, and in XeLaTeX itself."""

    def escape(letter: str) -> str:
        if letter in LATEX or PDFLATEX_SETS.match(letter):
            return LATEX.get(letter, letter)
        code = f"U+{ord(letter):04X}"
        return (
            rf"\ifdefined\Umathcode {letter}\else {code}\fi{{}}" if letter.isprintable() else code
        )

    return "".join(map(escape, " ".join(text.split())))
