"""A retrieval set in BEIR's layout (Thakur et al. 2021), as a table of scored pairs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from contrastive.data.notices import some
from contrastive.data.table import SPLIT_NAMES
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.reader import Heading, TableReader, setting_of
from contrastive.data.tables.sheet import Sheet
from contrastive.errors import UserError

CORPUS, QUERIES, QRELS = "corpus.jsonl", "queries.jsonl", "qrels"
HEADINGS = {"query": "query", "key": "document", "score": "score"}
ID_COLUMNS = {"query_id": "query_id", "key_id": "document_id"}
JUDGEMENT = ("query-id", "corpus-id", "score")


def is_beir(folder: Path) -> bool:
    return (folder / QRELS).is_dir()


def is_corpus(file: Path, heading: str, encoding: str | None) -> bool:
    """Whether a table has BEIR's columns, and not the `heading` that its keys should be under."""
    if file.name != CORPUS and heading != HEADINGS["key"]:
        return False
    if file.name == CORPUS and is_beir(file.parent):
        return True
    sheet = read_sheet(file, [heading], encoding)
    return "_id" in sheet.headings and not sheet.find(heading)


class BeirTable(TableReader):
    """A row for each line of qrels/{train,dev,test}.tsv. Every document is in `corpus`."""

    min_score = 1.0

    def __init__(
        self, folder: Path, columns: Mapping[str, Heading], encoding: str | None = None
    ) -> None:
        for role, heading in columns.items():
            if heading not in (None, "none", HEADINGS.get(role)):
                raise UserError(
                    f"{folder} is a BEIR folder, whose columns are query, document and score. Use "
                    f"data=beir, and drop {setting_of(role)}."
                )
        files = [f for f in sorted((folder / QRELS).glob("*.tsv")) if f.stem in SPLIT_NAMES]
        if not files:
            raise UserError(f"{folder / QRELS} holds no train.tsv, dev.tsv or test.tsv. Add one.")
        warnings: list[str] = []
        queries, documents = (
            read_texts(folder / name, warnings, encoding) for name in (QUERIES, CORPUS)
        )
        rows, splits, unknown, self._places = [], [], [], []
        for file in files:
            sheet = read_sheet(file, JUDGEMENT, encoding, strip=True)
            warnings += sheet.warnings
            for line, query, document, score in zip(
                sheet.places, *(_cells(sheet, name) for name in JUDGEMENT), strict=True
            ):
                if query in queries and document in documents:
                    texts = queries[query], documents[document]
                    rows.append((*texts, _number(score), query, document))
                    splits.append(SPLIT_NAMES[file.stem])
                    self._places.append((line, file))
                else:
                    unknown.append(f"line {line} of {file.name} ({query!r}, {document!r})")
        if not rows:
            raise UserError(
                f"No line in {folder / QRELS} has ids from {QUERIES} and {CORPUS}. They are "
                f"compared as text{f', as in {unknown[0]}' if unknown else ''}."
            )
        if unknown:
            warnings.append(
                f"Skipped {len(unknown):,} judgements, whose ids are not in {QUERIES} and "
                f"{CORPUS}: {some(unknown, 5)}. trec_eval would count a relevant one as a miss."
            )
        cells = zip((HEADINGS | ID_COLUMNS).items(), zip(*rows, strict=True), strict=True)
        super().__init__(str(folder), {role: {name: list(one)} for (role, name), one in cells})
        self.root, self.warnings, self.splits = folder, warnings, list(splits)
        self.corpus_ids, self.corpus = list(documents), list(documents.values())

    def place(self, row: int) -> str:
        return "line {} of {}".format(*self._places[row])


def read_texts(file: Path, warnings: list[str], encoding: str | None = None) -> dict[str, str]:
    """Each `_id`'s title, if it has one, and text."""
    if not file.is_file():
        raise UserError(f"{file.parent} has no {file.name}, which a BEIR folder needs. Add it.")
    sheet = read_sheet(file, (), encoding)
    warnings += sheet.warnings
    titles = _cells(sheet, "title") if sheet.find("title") else [""] * len(sheet.places)
    texts: dict[str, str] = {}
    for name, title, text in zip(_cells(sheet, "_id"), titles, _cells(sheet, "text"), strict=True):
        if texts.setdefault(name, whole := f"{title} {text}".strip()) != whole:
            raise UserError(f"In {file}, two texts have the _id {name!r}. Give each its own.")
    return texts


def _cells(sheet: Sheet, name: str) -> Iterator[str]:
    if (heading := sheet.find(name)) is None:
        raise UserError(
            f"{sheet.path} has no column {name}, which BEIR's layout needs. Add it; its columns "
            f"are {some([heading[:80] for heading in sheet.headings])}."
        )
    return map(as_text, sheet.cells(heading))


def _number(cell: str) -> int | str:
    return int(cell) if cell.isdecimal() else cell
