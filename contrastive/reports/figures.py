"""A run's pictures, from arrays to PNG bytes, drawn without pyplot."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from contrastive.reports.style import BLUE, COLOURS, FAINT, GREY, INK, MUTED, ORANGE
from contrastive.runs.outputs import MARK

if TYPE_CHECKING:
    from matplotlib.axes import Axes


GRID_WIDTH = 1000
MAP_POINTS = 600
NAMED_CLASSES = 30
PERPLEXITY, STEPS = 30, 300
FEWEST_POINTS = 10
MAX_NAME = 18
WIDER_FONTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Microsoft YaHei")
STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": False,  # a class may be called "$5 to $10"
    "text.usetex": False,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": FAINT,
    "legend.frameon": False,
    "xtick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.left": False,
    "ytick.labelcolor": MUTED,
}


@contextmanager
def canvas(
    height: float, width: float = 5.6, changes: Mapping[str, object] | None = None
) -> Iterator["Axes"]:
    """Axes to draw on, and to pass to `png` before the block ends."""
    from matplotlib import style
    from matplotlib.figure import Figure

    settings = {**STYLE, "font.family": _fonts(), **(changes or {})}
    with warnings.catch_warnings(), style.context(["default", settings]):
        warnings.simplefilter("ignore")
        yield Figure(figsize=(width, height), dpi=180, layout="constrained").add_subplot()


def png(axes: "Axes") -> bytes:
    file = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()


def legible(classes: Sequence[str], index: int) -> str:
    """A class's name, shortened, or its number if no installed font can draw it."""
    from matplotlib.font_manager import findfont, get_font

    name = " ".join(str(classes[index]).split()) if index < len(classes) else ""
    if len(name) > MAX_NAME:  # long names tend to differ at one end or the other
        name = f"{name[: MAX_NAME - 8]}\N{HORIZONTAL ELLIPSIS}{name[-7:]}"
    fonts = [get_font(findfont(family)) for family in _fonts()]
    drawable = all(any(font.get_char_index(ord(letter)) for font in fonts) for letter in name)
    return name if name and drawable else f"class {index}"


@cache
def _fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = fontManager.get_font_names()
    return ["DejaVu Sans", *(name for name in WIDER_FONTS if name in installed)]


def tsne(features: np.ndarray) -> np.ndarray:
    """(N, D) -> (N, 2) by t-SNE on cosine distance. Collapsed features stay one point."""
    from sklearn.decomposition import PCA  # slow to import, and most commands draw no map
    from sklearn.manifold import TSNE

    x = np.nan_to_num(np.asarray(features, np.float64), posinf=0, neginf=0)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    if np.ptp(x, axis=0).max() < 1e-6:
        return np.zeros((len(x), 2))
    x = np.pad(x, ((0, 0), (0, 1)))  # PCA needs two columns
    if len(x) < FEWEST_POINTS:
        return PCA(2).fit_transform(x)
    perplexity = min(PERPLEXITY, len(x) / 4)
    return TSNE(perplexity=perplexity, max_iter=STEPS, angle=0.8, random_state=0).fit_transform(x)


def views(images: np.ndarray) -> bytes:
    """uint8 (rows, columns, H, W, 3): in each row an image, then views of it."""
    return _grid(images)


def neighbours(images: np.ndarray) -> bytes:
    """uint8 (rows, columns, H, W, 3): in each row a query, then its nearest images."""
    return _grid(images)


def embedding_map(features: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> bytes:
    """A t-SNE map of a sample of the (N, D) features. A label is -1 where it is unknown."""
    chosen = np.random.default_rng(0).permutation(len(features))[:MAP_POINTS]
    places, labels = tsne(features[chosen]), np.asarray(labels)[chosen]
    present = np.unique(labels[labels >= 0])
    with canvas(height=4.4) as axes:
        from matplotlib import colormaps

        colours = list(COLOURS)
        if len(present) > len(colours):
            colours = list(colormaps["turbo"](np.linspace(0.05, 0.95, len(present))))
        dots: dict[str, Any] = {
            "s": 16 if len(places) > 100 else 36,
            "linewidths": 0.3,
            "edgecolors": "white",
        }
        axes.scatter(*places[labels < 0].T, color=GREY if len(present) else BLUE, **dots)
        known = labels >= 0
        shades = [colours[i] for i in np.searchsorted(present, labels[known])]
        axes.scatter(*places[known].T, color=shades or None, **dots)
        if 0 < len(present) <= 20:
            keys = [axes.scatter([], [], color=c, s=24) for c in colours[: len(present)]]
            names = [legible(classes, label) for label in present]
            axes.figure.legend(keys, names, loc="outside right center", handletextpad=0.1)
        axes.set_axis_off()
        return png(axes)


def similarities(positive: np.ndarray, negative: np.ndarray) -> bytes:
    """Histograms of the cosines of positive and of negative pairs."""
    edges = np.linspace(-1, 1, 81)
    with canvas(height=3) as axes:
        for cosines, name, colour in (negative, "Negative", ORANGE), (positive, "Positive", BLUE):
            counts, _ = np.histogram(cosines[np.isfinite(cosines)].clip(-1, 1), edges)
            shares = 100 * counts / max(counts.sum(), 1)
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.7, label=f"{name} pairs")
        axes.set(xlabel="Cosine similarity", ylabel="Share of pairs, %", xlim=(-1, 1))
        axes.set_xticks([-1, -0.5, 0, 0.5, 1])
        axes.grid(axis="y")
        axes.legend(loc="upper left", reverse=True)
        return png(axes)


def singular_values(values: np.ndarray) -> bytes:
    """The spectrum, relative to its largest value, on a log scale."""
    values = np.sort(np.nan_to_num(np.asarray(values, np.float64), posinf=0))[::-1]
    relative = (values / values.max(initial=1e-30)).clip(1e-8)
    ranks = np.arange(1, len(values) + 1)
    floor = min(relative.min(initial=1) / 2, 0.05)
    with canvas(height=3) as axes:
        axes.semilogy(ranks, relative, color=BLUE, marker="o" if len(ranks) <= 32 else "", ms=3)
        axes.fill_between(ranks, floor, relative, color=BLUE, alpha=0.08, linewidth=0)
        axes.set(xlabel="Direction", ylabel="Relative to the largest", ylim=(floor, 1.3))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params(axis="x", integer=True)
        axes.minorticks_off()
        axes.grid(axis="y")
        return png(axes)


def confusion(matrix: Any, classes: Sequence[str]) -> bytes:
    """Counts by true class (rows) and predicted class, shaded by their share of the row.

    `matrix` is a summary's `confusion`: its rows, or its `size` and non-zero `cells`.
    """
    if isinstance(matrix, np.ndarray) and matrix.ndim == 0:
        matrix = matrix.item()
    if isinstance(matrix, dict):
        size, cells = matrix["size"], matrix["cells"]
    else:
        size = len(matrix)
        cells = [(i, j, row[j]) for i, row in enumerate(matrix) for j in np.flatnonzero(row)]
    rows, columns, counts = np.array(cells, np.int64).reshape(-1, 3).T
    shares = counts / np.bincount(rows, counts)[rows].clip(1)
    # Where cells would be finer than pixels, show each block's strongest.
    step = -(-size // 200)
    blocks = np.zeros([-(-size // step)] * 2)
    np.maximum.at(blocks, (rows // step, columns // step), shares)
    with canvas(height=4.4) as axes:
        from matplotlib.colors import LinearSegmentedColormap

        shades = LinearSegmentedColormap.from_list("blues", ["#f8f9fb", BLUE])
        extent = (-0.5, size - 0.5, size - 0.5, -0.5)
        # The square root lets rare mistakes show.
        axes.imshow(blocks**0.5, shades, vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.set(xlabel="Predicted class", ylabel="True class")
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(length=0, labelsize=8 if size <= 15 or size > NAMED_CLASSES else 6)
        if size <= NAMED_CLASSES:
            names = [legible(classes, index) for index in range(size)]
            slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            axes.set_xticks(range(size), names, **(slant if max(map(len, names)) > 2 else {}))
            axes.set_yticks(range(size), names)
        if size <= 12:
            for row, column, count, share in zip(rows, columns, counts, shares, strict=True):
                colour = "white" if share > 0.45 else INK
                axes.text(column, row, str(count), color=colour, size=7, ha="center", va="center")
        return png(axes)


def _grid(images: np.ndarray) -> bytes:
    """Images side by side, with the first column set apart."""
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    rows, columns, height, width, _ = images.shape
    scale = min(GRID_WIDTH / columns, 224) / width
    if scale >= 1:  # whole pixels, unsmoothed, as the encoder sees them
        scale, resampling = int(scale), Image.Resampling.NEAREST
    else:
        resampling = Image.Resampling.LANCZOS
    height, width = max(round(height * scale), 1), max(round(width * scale), 1)
    gap, apart = 6, 24 if columns > 1 else 0
    size = (columns * (width + gap) - gap + apart, rows * (height + gap) - gap)
    sheet = Image.new("RGB", size, "white")
    for row, column in np.ndindex(rows, columns):
        tile = Image.fromarray(images[row, column]).resize((width, height), resampling)
        sheet.paste(tile, (column * (width + gap) + apart * (column > 0), row * (height + gap)))
    file = io.BytesIO()
    metadata = PngInfo()
    metadata.add_text("Comment", MARK)
    sheet.save(file, "PNG", compress_level=3, pnginfo=metadata)
    return file.getvalue()
