"""The page that shows the matches of a search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contrastive.data.embeddings import Embeddings
from contrastive.reports.gallery import Card, file_thumbnail
from contrastive.reports.page import render_page
from contrastive.search.matches import Matches

TEMPLATE = Path(__file__).with_name("search.html")
QUERIES_SHOWN, MATCHES_SHOWN, PAIRS_SHOWN = 30, 20, 100
LONGEST_TEXT = 2_000


def search_page(
    found: Matches,
    title: str,
    table: str,
    warnings: Sequence[str] = (),
    encoder: Any = None,
) -> str:
    """The first queries beside their matches, or the closest pairs.

    `table` names the CSV file, and files are shown as `encoder` reads them.
    """
    pictures: dict[Path, str | None] = {}

    def card(items: Embeddings, row: int, heading: str = "") -> Card:
        if (file := items.file(row)) is None:
            shown = dict.fromkeys(filter(None, (items.name(row), items.text(row))))
            return Card(": ".join(shown)[:LONGEST_TEXT], None, heading)
        if file not in pictures:
            pictures[file] = file_thumbnail(file, items.kind, encoder)
        return Card(items.name(row), pictures[file], heading)

    def match(place: int) -> Card:
        heading = f"{found.similarities[place]:.4f}"
        if found.probabilities is not None:
            heading += f" · {found.probabilities[place]:.0%}"
        return card(found.collection, int(found.pairs[place, 1]), heading)

    askers = found.pairs[:, 0]
    if found.queries is None:
        first = enumerate(askers[:PAIRS_SHOWN].tolist())
        groups = [(card(found.collection, row), [match(place)]) for place, row in first]
    else:
        groups = []
        for row in range(min(QUERIES_SHOWN, len(found.queries.names))):
            places = (askers == row).nonzero()[:MATCHES_SHOWN, 0].tolist()
            groups.append((card(found.queries, row), [*map(match, places)]))
    if missing := [file for file, picture in pictures.items() if picture is None]:
        warnings = [
            *warnings,
            f"{len(missing)} of this page's files, such as {missing[0]}, could not be read. "
            "Their similarities are unaffected.",
        ]
    return render_page(
        TEMPLATE,
        title=title,
        table=table,
        warnings=warnings,
        size=len(found.collection.names),
        queries=found.queries and len(found.queries.names),
        found=len(found.pairs),
        groups=groups,
        has_probabilities=found.probabilities is not None,
        unanswered=found.unanswered,
    )
