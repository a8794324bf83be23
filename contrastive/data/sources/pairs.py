"""Tables of pairs: images and captions, questions and answers, users and items."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column, digest_of
from contrastive.data.history import Log, in_time
from contrastive.data.shards.reader import open_table
from contrastive.data.sources.items import CellTable, TableItems
from contrastive.data.sources.sets import PairSets, each_set
from contrastive.data.sources.shards import pairs_in_shards
from contrastive.data.sources.unused import Implied, implied_by, imply_times
from contrastive.data.splits.leaks import with_implied_roles
from contrastive.data.table import ROLES, Table, is_several, locate, wants_labels
from contrastive.data.tables import beir
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.mined import is_mined
from contrastive.data.tables.numbering import Numbering, empty_rows, spread_lists
from contrastive.data.tables.reader import COLUMN_ROLES, Heading, TableReader, with_roles
from contrastive.errors import UserError
from contrastive.modality import Modality, modalities, modality_of
from contrastive.runtime.terminal import counted, warn

USUAL_HEADINGS = {"split": ["split"]}  # a `label` beside two columns seldom holds classes
SETTINGS = {  # those of a table of items -> the catalogue's, for messages
    "data.input": "data.features",
    "data.kind": "data.features_kind",
    "data.columns.id": "data.catalogue_id",
}


def read_pairs(
    root: Any,
    query: Heading = None,
    key: Heading = None,
    negatives: Heading = None,
    *,
    query_kind: str = "auto",
    key_kind: str = "auto",
    columns: Mapping[str, Heading] | None = None,
    labels: str = "auto",
    history: bool = False,
    catalogue: "Catalogue | None" = None,
    min_score: float | None = None,
    below_min_score: str = "auto",
    corpus: str | os.PathLike[str] | None = None,
    image_dir: str | os.PathLike[str] | None = None,
    unknown_labels: Sequence[object] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    shuffle_window: int | None = None,
    encoding: str | None = None,
    na_filter: bool | str = "auto",
) -> Table:
    """Two columns of a table, of a folder of tables, of shards, of BEIR's or of `mine`'s.

    Args:
        negatives: a column of hard negatives. A cell holds none, one or a list of keys.
        history: whether the queries are users, each of whom is read as their earlier keys.
        catalogue: the features of the keys, which are ids.
        min_score: rows with a lower score are no matches.
        below_min_score: "negatives" makes their keys hard negatives of their queries, and "skip"
            does not. "auto" skips them if the queries are users, who chose even what they disliked.
        corpus: a table of more keys, against which queries are ranked too.

    The other arguments are as in `TableItems`. With a list in `root` there are several sets, and
    each argument that names a column or a file may be a list too, with a value for each set.
    """
    if is_several(root):
        arguments = dict(locals())
        return PairSets([read_pairs(**settings) for settings in each_set(arguments)])
    if not isinstance(history, bool):
        raise UserError(f"data.history is {history!r}. Use true or false.")
    if below_min_score not in ("auto", "negatives", "skip"):
        raise UserError(
            f"data.below_min_score is {below_min_score!r}. Use auto, negatives or skip."
        )
    roles = {"query": query, "key": key, "negatives": negatives, **with_roles(columns)}
    roles |= {} if wants_labels(labels) else {"label": "none"}
    reader = open_table(root, roles, image_dir, cache_dir, shuffle_window, USUAL_HEADINGS, encoding)
    reader.min_score = checked_min_score(reader, min_score)
    if corpus is not None:
        _add_corpus(reader, corpus, reader.heading("key"), encoding)
    kinds = {"query": query_kind, "key": key_kind}
    if not (history or catalogue) and (lean := pairs_in_shards(reader, kinds)) is not None:
        return lean
    table = PairTable(reader, kinds, history, catalogue, unknown_labels, na_filter)
    if below_min_score == "auto":
        below_min_score = "skip" if table.column.modality.is_identifier else "negatives"
    return table.changed(low_rows_are_negatives=below_min_score == "negatives")


def open_side(
    root: str | os.PathLike[str] | None,
    role: str,
    heading: str,
    columns: Mapping[str, Heading],
    corpus: str | os.PathLike[str] | None = None,
    image_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
) -> TableReader:
    """All the queries, or all the keys with those of any corpus, as the `input` of a table.

    Where there is a corpus, or the queries have ids, it has each item once for each of its ids.
    """
    is_collection = is_mined(root) or beir.is_beir(locate(root, "a table or a folder"))
    given = role if is_collection else "input"
    roles = ({"key": None} if is_collection else {}) | {given: heading, **with_roles(columns)}
    reader = open_table(root, roles, image_dir, cache_dir, encoding=encoding)
    if role == "key" and corpus is not None:
        _add_corpus(reader, corpus, reader.heading(given), encoding)
    reader.columns["input"] = reader.columns.pop(given)
    if not (reader.corpus if role == "key" else reader.has("query_id")):
        return reader
    spread_lists(reader, "input", "auto")
    ids = reader.texts("id" if role == "key" else "query_id")
    listed = list(zip(ids, reader.cells("input"), strict=True))
    if role == "key":
        listed += zip([id or "" for id in reader.corpus_ids], reader.corpus, strict=True)
    with_ids = {as_text(cell) for id, cell in listed if id}
    items = {
        (id, as_text(cell)): cell for id, cell in listed if id or as_text(cell) not in with_ids
    }
    items = {key: cell for key, cell in items.items() if any(key)}
    side = TableReader(reader.title, {"input": {reader.heading("input"): list(items.values())}})
    if with_ids:
        side.columns["id"] = {"id": [id or text for id, text in items]}
    for name in ("root", "is_nested", "encoding", "decimal_mark", "warnings"):
        setattr(side, name, getattr(reader, name))
    return side


class PairTable(CellTable):
    """Pairs whose cells are in memory. `reader` still has all their columns."""

    def __init__(
        self,
        reader: TableReader,
        kinds: Mapping[str, str],
        history: bool = False,
        catalogue: "Catalogue | None" = None,
        unknown_labels: Sequence[object] | None = None,
        na_filter: bool | str = "auto",
    ) -> None:
        for role, kind in kinds.items():
            spread_lists(reader, role, kind)
        super().__init__(reader, unknown_labels)
        queries, keys = (Numbering(reader, role, kinds[role], na_filter) for role in ROLES)
        self.reader, self.numberings, self.min_score = reader, (queries, keys), reader.min_score
        self.negatives = keys.negatives() if reader.has("negatives") else None
        if reader.corpus:
            self.corpus = (numbers := keys.corpus())[numbers >= 0].unique()
            self.same_ids = _same_ids(reader, queries.ids, numbers)
        self.columns = [queries.column, _key_column(keys, catalogue)]
        self.numbers = [queries.ids, keys.ids]
        self.splits[is_empty := (queries.ids < 0) | (keys.ids < 0)] = -1
        self.warnings += empty_rows(reader, is_empty, *ROLES)
        if history:
            self.history_modality, _ = map(_list_modality, self.columns)
        self.implied = implied_by(reader.unused(), self, reader.declined)
        if history:  # with times, the latest rows are held out
            self.times = _times_of(self)


class Users(Table):
    """The users of a log, and their `items`. A row without an item only names its user.

    Args:
        item_kind: that of the column `key`; by default ids.
        history: whether the column has the list of each user's items, and not the user's id.
        min_score: a row with a lower score is in `pairs`, as seen, but in no history.
    """

    def __init__(
        self,
        reader: TableReader,
        item_kind: str | None,
        history: bool,
        na_filter: bool | str = "auto",
        min_score: float | None = None,
    ) -> None:
        ids = next(kind.name for kind in modalities() if kind.is_identifier)
        spread_lists(reader, "query", ids)
        spread_lists(reader, "key", item_kind or ids)
        rows: Table = CellTable(reader)
        users = Numbering(reader, "query", ids, na_filter)
        self.title, self.items = reader.title, Numbering(reader, "key", item_kind or ids, na_filter)
        self.warnings = [*rows.warnings, *empty_rows(reader, users.ids < 0, "query")]
        column, is_pair = users.column, (users.ids >= 0) & (self.items.ids >= 0)
        everyone = torch.arange(len(column))
        self.splits, self.labels = torch.zeros_like(everyone), torch.full_like(everyone, -1)
        self.pairs = torch.stack([users.ids, self.items.ids], 1)[is_pair]  # (P, 2)
        is_pair &= rows.splits >= 0
        if min_score is not None and rows.scores is not None:
            is_pair &= rows.scores >= min_score
        self.chosen = self.items.ids[is_pair]
        self.time_heading = reader.heading("time")
        if history:
            if rows.times is None and "time" not in reader.declined:
                imply_times(implied := Implied(), reader.unused(), users.ids, self.items.ids)
                rows = with_implied_roles(rows.changed(implied=implied))
                self.time_heading = "".join(implied.headings)
            moments = in_time(_times_of(rows))[is_pair]
            log = Log(users.ids[is_pair], self.chosen, moments, self.items.items)
            column = replace(column, modality=_list_modality(column), values=log.before(everyone))
        self.columns, self.numbers, self.classes = [column], [everyone], []

    def name(self, row: int) -> str:
        return self.column.names[row]


@dataclass(frozen=True, eq=False)
class Catalogue:
    """M ids, each with its features: an item of any kind, such as a title or a vector."""

    ids: list[str]
    column: Column
    numbers: Tensor  # (M,) in `column`

    @classmethod
    def read(
        cls,
        root: str | os.PathLike[str],
        id: str,
        features: Heading,
        kind: str = "auto",
        encoding: str | None = None,
        latest: bool = False,
    ) -> Self:
        """From two columns of a table.

        An id's rows must agree where they have features. With `latest`, the last of them counts.
        """
        columns = dict.fromkeys(COLUMN_ROLES, "none") | {"id": id}
        try:
            table = TableItems(
                root, features, kind, columns=columns, labels="none", encoding=encoding
            )
        except UserError as error:
            message = str(error)
            for general, specific in SETTINGS.items():
                message = message.replace(general, specific)
            raise UserError(message) from None
        assert table.ids is not None and table.numbers is not None
        rows = [
            row for row in zip(table.ids, table.numbers[0].tolist(), strict=True) if row[1] >= 0
        ]
        found = dict(rows)
        contents = table.column.checksums  # which no spelling of a number changes
        contents = np.arange(len(table.column)) if contents is None else contents
        changed = {name for name, number in rows if contents[found[name]] != contents[number]}
        if changed and not latest:
            raise UserError(
                f"In {table.title}, the rows of {counted(len(changed), 'id')}, such as "
                f"{min(changed)!r}, differ under {table.column.heading}. Name a table with one row "
                "for each id in data.catalogue. Or, if an id's last row holds its present "
                "features and they tell nothing of the held-out pairs, set "
                "data.latest_features=true (in Python, latest=True)."
            )
        return cls(list(found), table.column, torch.tensor(list(found.values())))

    @property
    def features(self) -> Any:
        """Those of each id, as their encoder takes them."""
        return self.column[self.numbers]

    @property
    def digest(self) -> str:
        return digest_of(ascii((self.ids, self.column.digest, self.numbers.tolist())).encode())


class DescribedIds(list[str]):
    """The ids of training, and a catalogue that may have more."""

    def __init__(self, ids: Iterable[str], catalogue: Catalogue) -> None:
        super().__init__(ids)
        self.catalogue = catalogue


def checked_min_score(reader: TableReader, given: float | None) -> float | None:
    """`given`, or else the minimum that the table's format has."""
    if given is None:
        return reader.min_score
    if type(given) not in (int, float) or not math.isfinite(given):
        raise UserError(f"data.min_score must be null or a number, not {given!r}.")
    if not reader.has("score"):
        raise UserError("data.min_score needs scores. Name their column in data.columns.score.")
    return given


def _add_corpus(
    reader: TableReader, given: str | os.PathLike[str], heading: str, encoding: str | None
) -> None:
    """From the column of a table that has the keys' `heading`, or from a BEIR corpus."""
    path = locate(given, "a table")
    path = path / beir.CORPUS if beir.is_beir(path) else path
    if not path.is_file():
        raise UserError(f"There is no file {path}. Set data.corpus to a table or a BEIR folder.")
    earlier = len(reader.corpus)
    if beir.is_corpus(path, heading, encoding):
        documents = beir.read_texts(path, warnings := list(reader.warnings), encoding)
        reader.corpus_ids = [*reader.corpus_ids, *documents]
        reader.corpus, reader.warnings = [*reader.corpus, *documents.values()], warnings
    else:
        reader.add_corpus(path, heading, encoding)
    if not any(map(as_text, reader.corpus[earlier:])):  # the scores would look like a corpus's
        raise UserError(f"{path} has nothing under {heading!r}. Fill it, or drop data.corpus.")


def _same_ids(reader: TableReader, queries: Tensor, corpus: Tensor) -> Tensor | None:
    """(2, E) each query and the key that has its id, unless another id has that key too.

    `queries` (N,) and `corpus` (C,) are the numbers of the rows' queries and of the corpus's keys.
    """
    if not reader.has("query_id"):
        return None
    keys = {id: key for id, key in zip(reader.corpus_ids, corpus.tolist(), strict=True) if id}
    counts, rows = (
        Counter(keys.values()),
        zip(reader.texts("query_id"), queries.tolist(), strict=True),
    )
    found = {(query, keys[id]) for id, query in rows if id in keys and counts[keys[id]] == 1}
    return torch.tensor(sorted(pair for pair in found if min(pair) >= 0)).long().view(-1, 2).T


def _key_column(keys: Numbering, catalogue: Catalogue | None) -> Column:
    """With a catalogue, it also has the ids that no pair holds."""
    if catalogue is None:
        return keys.column
    if not keys.modality.is_identifier:
        raise UserError(
            f"data.features describes ids, but {keys.heading} holds {keys.modality.plural}. Set "
            "data.key_kind=id, or drop data.features."
        )
    if 2 * (lacking := len(keys.numbers.keys() - set(catalogue.ids))) > len(keys.numbers):
        warn(
            f"{lacking:,} of the {len(keys.numbers):,} ids under {keys.heading} have no features. "
            "Check that the catalogue spells ids alike (7, 007 and 7.0 differ)."
        )
    keys.add(catalogue.ids)
    column = keys.column
    return replace(column, catalogue=catalogue, digest=column.digest + catalogue.digest)


def _times_of(table: Table) -> Tensor:
    """(N,) those of `data.columns.time`, or else the rows' order."""
    return torch.arange(len(table)).double() if table.times is None else table.times


def _list_modality(column: Column) -> Modality:
    """The kind of the histories, given either column of the log."""
    if not column.modality.list_kind:
        raise UserError(
            f"data.history needs the ids of users and of items, but {column.heading} holds "
            f"{column.modality.plural}. Use experiment=next_item. A column that describes the "
            "items goes in data.features."
        )
    return modality_of(column.modality.list_kind)
