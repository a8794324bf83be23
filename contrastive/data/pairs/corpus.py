"""More candidates than a table's own keys."""

import os
from typing import Any

from contrastive.data.listing import locate
from contrastive.data.notices import some
from contrastive.data.tables import beir
from contrastive.data.tables.formats import read_sheet
from contrastive.errors import UserError
from contrastive.runtime.terminal import warn


def read_corpus(given: str | os.PathLike[str], heading: str) -> list[Any]:
    """The cells under the keys' `heading` in a table, or the documents of a BEIR corpus."""
    path, warnings = locate(given, "a table"), list[str]()
    path = path / beir.CORPUS if beir.is_beir(path) else path
    if not path.is_file():
        raise UserError(f"There is no file {path}. Set data.corpus to a table or a BEIR folder.")
    sheet = read_sheet(path, [heading])
    if "_id" in sheet.headings and heading == beir.HEADINGS["key"] and not sheet.find(heading):
        cells = list(beir.read_texts(path, warnings).values())
    elif found := sheet.find(heading):
        cells, warnings = sheet.cells(found), sheet.warnings
    elif len(sheet.headings) == 1 and sheet.path.suffix not in (".csv", ".tsv", ".txt"):
        cells, warnings = sheet.cells(sheet.headings[0]), sheet.warnings
    else:  # without a known heading, a first line could be an item
        raise UserError(
            f"data.corpus needs a column {heading!r}, as data.key has. Rename one of the columns "
            f"of {path}: {some([name[:80] for name in sheet.headings])}."
        )
    for warning in warnings:
        warn(warning)
    return cells
