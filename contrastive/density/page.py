"""The page that shows a collection's scores."""

from pathlib import Path

import numpy as np

from contrastive.data.embeddings import Embeddings
from contrastive.density.estimator import NCEDensity
from contrastive.reports.figures import canvas, png
from contrastive.reports.gallery import file_thumbnail
from contrastive.reports.page import data_uri, render_page
from contrastive.reports.style import BLUE

TEMPLATE = Path(__file__).with_name("density.html")
SHOWN = 24  # at each end


def histogram(scores: np.ndarray) -> bytes:
    """A PNG of the scores (N,). Counts are on a log scale, so that a single outlier shows."""
    finite = scores[np.isfinite(scores)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.5 + 1e-6 * abs(low)  # equal scores need a range too
    with canvas(height=2.6) as axes:
        axes.hist(finite, 70, range=(low - margin, high + margin), color=BLUE, log=len(finite) > 0)
        axes.set(xlabel="Log density, nats", ylabel="Rows", ylim=(0.6, None))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        axes.grid(axis="y")
        return png(axes)


def render(
    file: Path,
    collection: Embeddings,
    scores: np.ndarray,
    density: NCEDensity,
    histogram_png: bytes,
    command: str,
) -> tuple[str, list[str]]:
    """The page, and the warnings on it: the fit's, and any about these rows or their images."""
    order = np.argsort(scores, kind="stable")
    least = order[: min(SHOWN, (len(order) + 1) // 2)]
    most = order[len(least) :][::-1][:SHOWN]
    files = {i: collection.file(i) for i in (*least, *most)}
    pictures = {i: file_thumbnail(path, collection.kind) for i, path in files.items() if path}
    warnings = list(density.check_.warnings)
    # A nat for each column is the fall in a Gaussian's log density when the variance triples.
    if (typical := np.median(scores)) < density.check_.log_likelihood - density.space_.columns:
        warnings.append(
            f"Most rows are far from those that the model was fitted to: their median log density "
            f"is {typical:.4g}, against a mean of {density.check_.log_likelihood:.4g} in the fit. "
            "If they are not all outliers, check that both files come from the same encoder."
        )
    if missing := sum(picture is None for picture in pictures.values()):
        warnings.append(
            f"{missing} of the page's {len(pictures)} images could not be read from "
            f"{collection.root}. Their scores are unaffected."
        )
    ends = {
        title: [(collection.name(i), scores[i], pictures.get(i)) for i in indices]
        for title, indices in {"Least likely": least, "Most likely": most}.items()
    }
    page = render_page(
        TEMPLATE,
        file=file,
        collection=collection,
        ends=ends,
        check=density.check_,
        space=density.space_,
        was_loaded=not density.history_,
        histogram=data_uri(histogram_png),
        warnings=warnings,
        command=command,
    )
    return page, warnings
