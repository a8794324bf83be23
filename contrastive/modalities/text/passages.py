"""Long texts and documents, cut into passages that an encoder reads whole."""

import copy
import hashlib
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Collated, Column, Lazy, Options, checksums_of
from contrastive.data.notices import report_skipped
from contrastive.data.table import PairSet, Table
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.modalities.text.static import StaticEncoder
from contrastive.runtime.terminal import track

BREAKS = [  # where a passage may end, the best first
    re.compile(r"\n[^\S\n]*\n|\n(?=#{1,6} )"),
    re.compile(r"(?<=[.!?])\s|(?<=[\u3002\uff01\uff1f])"),
    re.compile(r"\n"),
    re.compile(r"\s"),
]
HEADING = re.compile(r"#{1,6} ")
WORD = re.compile(r"\S+")
WORDS_WITHOUT_TOKENIZER = 200
CHARACTERS_IN_A_TOKEN = 6  # seldom more
TEXTS_SAMPLED = 200
ROW_VALUES = (
    *("splits", "labels", "amounts", "minus_ones", "set_numbers"),
    *("groups", "times", "scores", "positives", "extents"),
)


class Cutter:
    """Cuts texts for an encoder. Without one that has a tokenizer, each word counts as a token.

    Args:
        most: the tokens in a passage, with the special ones and the prompt's. None is the limit.
    """

    def __init__(self, encoder: object, most: int | None = None) -> None:
        self.tokenizer, self.most, added = None, most or WORDS_WITHOUT_TOKENIZER, 0
        if isinstance(encoder, TextEncoder | StaticEncoder):
            self.tokenizer, self.most = copy.deepcopy(encoder.tokenizer), most or encoder.max_length
            self.tokenizer.no_truncation()
            if isinstance(encoder, TextEncoder):
                prompts = encoder.prompt, encoder.prompts.of("key")
                added = max(len(self.tokenizer.encode(prompt)) for prompt in prompts)
            if not added < self.most <= encoder.max_length:
                raise UserError(
                    f"data.passage is {most}. For this model, use from {added + 1} to its "
                    f"max_length, {encoder.max_length}."
                )
        self.room = self.most - added

    def reach(self, text: str, start: int = 0) -> int:
        """Where the first token from `start` on begins that does not fit, or the text's length."""
        size = CHARACTERS_IN_A_TOKEN * self.room
        while len(starts := self._starts(text[start : start + size])) <= self.room:
            if start + size >= len(text):
                return len(text)
            size *= 2
        return start + max(1, starts[self.room])

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Each passage's start and end. It holds as many whole paragraphs as fit."""
        end = 0
        while word := WORD.search(text, end):
            start, end = word.start(), self.reach(text, word.start())
            if end < len(text):
                end = start + _last_break(text[start : end + 7], end - start)
            yield start, start + len(text[start:end].rstrip())

    def _starts(self, text: str) -> list[int]:
        if self.tokenizer is None:
            return [word.start() for word in WORD.finditer(text)]
        return [start for start, _ in self.tokenizer.encode(text, add_special_tokens=False).offsets]


@dataclass(frozen=True, eq=False)
class DocumentColumn(Column):
    """Files of text, whose `names` are their paths. `with_passages` reads them."""

    encoding: str | None = None

    def text(self, number: int) -> str:
        return read_text(Path(self.root or "", self.names[number]), self.encoding)


@dataclass(frozen=True, eq=False)
class PassageColumn(Column):
    """For one pass, each passage is cut from its document when it is asked for."""

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.values.items, Lazy)

    def loaded(self, encoder: Any, options: Options) -> Self:
        texts = list(self.names)
        return Column.loaded(replace(self, names=texts, values=Collated(texts)), encoder, options)

    def reader(self, encoder: Any, options: Options) -> Any:
        if isinstance(encoder, StaticEncoder):
            encoder.token_cache.keeps_texts = False
        return super().reader(encoder, options)


def with_passages(table: Table, side: int, encoder: object, options: Options) -> Table:
    """The table with a row for each passage, if it has documents or `passage` is set.

    Of pairs, only the keys are cut.
    """
    column, most = table.columns[side], options["passage"]
    if most not in (None, "auto", "none") and (type(most) is not int or most < 1):
        raise UserError(f"data.passage is {most!r}. Use a number of tokens, auto or none.")
    is_documents = isinstance(column, DocumentColumn)
    if not is_documents and most is None:
        _refuse_unread(column, encoder)
    is_wanted = most not in (None, "none") and side == len(table.columns) - 1
    if isinstance(column, PassageColumn) or not (is_documents or is_wanted):
        return table
    if table.samples is not None:
        raise UserError("Texts in shards cannot be cut. Drop data.passage, or give a table.")
    cutter = None if most == "none" else Cutter(encoder, None if most == "auto" else most)
    passages, spans, places = _cut(column, cutter, options["max_unreadable"])
    table = _with_rows_for(table, side, passages)
    if cutter:
        table.notes = [
            *table.notes,
            f"{len(column):,} texts are cut into {len(passages):,} passages of at most "
            f"{cutter.most} tokens.",
        ]
    return table if table.has_pairs else _with_places(table, column, spans, places)


def _last_break(text: str, most: int) -> int:
    """The best place up to `most` to end a passage. A Markdown heading stays with its text."""
    for pattern in BREAKS:
        for place in reversed([found.start() for found in pattern.finditer(text)]):
            if 0 < place <= most and not HEADING.match(text[:place].rstrip().rpartition("\n")[2]):
                return place
    spaces = [found.start() for found in BREAKS[-1].finditer(text, 0, most + 1)]
    return spaces[-1] if spaces else most


def _refuse_unread(column: Column, encoder: object) -> None:
    if not isinstance(encoder, TextEncoder | StaticEncoder) or encoder.is_length_set:
        return
    texts = column.names
    texts = texts[:: len(texts) // TEXTS_SAMPLED + 1] if column.is_large else texts
    long = [text for text in texts if len(text) > encoder.max_length]
    share = sum(map(len, long)) / max(1, sum(map(len, texts)))
    if share <= 0.5:
        return
    # By length, so that a few very long texts are not missed.
    ends, cutter = np.cumsum([len(text) for text in long]), Cutter(encoder)
    points = (np.arange(TEXTS_SAMPLED) + 0.5) * ends[-1] / TEXTS_SAMPLED
    drawn, counts = np.unique(ends.searchsorted(points), return_counts=True)
    read = np.average([cutter.reach(long[n]) / len(long[n]) for n in drawn], weights=counts)
    if (unread := share * (1 - read)) > 0.5:
        raise UserError(
            f"About {unread:.0%} of the text under {column.heading} would go unread, as the model "
            f"stops after {encoder.max_length} tokens. To cut long texts into passages, set "
            "data.passage=auto, or to a number of tokens. To read only their starts, set "
            "data.passage=none, or the encoder's max_length."
        )


def _cut(
    column: Column, cutter: Cutter | None, max_unreadable: float
) -> tuple[PassageColumn, np.ndarray, np.ndarray]:
    """M passages, each one's start and end (M, 2), and its line and column (M, 2) from 1."""
    source = column.text if isinstance(column, DocumentColumn) else column.names.__getitem__
    read: Callable[[int], str] = lru_cache(maxsize=1)(source)
    found, skipped = array("q"), {}
    for number in track(range(len(column)), "Cutting passages", len(column)):
        try:
            text = read(number)
        except UserError as error:
            skipped[column.names[number]] = str(error)
            continue
        line, line_start, last = 1, 0, 0
        for start, end in (
            cutter.spans(text) if cutter else [(0, len(text))] if text.strip() else ()
        ):
            line += text.count("\n", last, start)
            line_start, last = max(line_start, text.rfind("\n", last, start) + 1), start
            checksum = checksums_of([text[start:end]])[0]
            found.extend((number, start, end, line, start - line_start + 1, checksum))
    report_skipped(skipped, len(column), "documents", max_unreadable)
    if not found:
        raise UserError("None of the documents holds any text that can be read. Check data.root.")
    facts = np.frombuffer(found, np.int64).reshape(-1, 6)
    documents, checksums = facts[:, 0].copy(), facts[:, 5].copy()

    def passage(number: int) -> str:
        document, start, end = facts[number, :3].tolist()
        return read(document)[start:end]

    empty = len(column) - len(skipped) - len(np.unique(documents))
    passages = PassageColumn(
        column.heading,
        column.modality,
        texts := Lazy(passage, len(facts)),
        Collated(texts),
        hashlib.sha256(checksums.data).hexdigest(),
        checksums,
        notes=[f"Left out: {empty:,} empty documents."] if empty else (),
        documents=torch.from_numpy(documents),
    )
    return passages, facts[:, 1:3], facts[:, 3:5]


def _with_rows_for(table: Table, side: int, passages: Column) -> Table:
    """Each row, hard negative and key of the corpus, once for each passage of its text."""
    assert passages.documents is not None
    documents = passages.documents

    def spread(numbers: Tensor) -> tuple[Tensor, Tensor]:
        """For each passage of these texts, the text's place among them, and its own number."""
        first, end = (torch.searchsorted(documents, numbers.contiguous() + n) for n in (0, 1))
        places = torch.arange(len(numbers)).repeat_interleave(counts := end - first)
        return places, (first - counts.cumsum(0) + counts)[places] + torch.arange(len(places))

    def collection(whole: Table | PairSet) -> dict[str, Any]:
        corpus, same = whole.corpus, whole.same_ids
        if same is not None:
            places, keys = spread(same[1])
            same = torch.stack([same[0, places], keys])
        return {"corpus": None if corpus is None else spread(corpus)[1], "same_ids": same}

    everyone = torch.arange(len(table))
    numbers = [table.item_numbers(everyone, one) for one in range(len(table.columns))]
    rows, found = spread(numbers[side])
    values = {name: getattr(table, name) for name in ROW_VALUES}
    cut = table.changed(
        **{name: None if one is None else one[rows] for name, one in values.items()},
        columns=[*table.columns[:side], passages],
        numbers=[*(one[rows] for one in numbers[:side]), found],
        row_numbers=table.in_files(rows),
        source_rows=rows,
        ids=table.ids and [table.ids[row] for row in rows.tolist()],
        paths=None,
    )
    if table.positives is table.labels:
        cut.positives = cut.labels
    vars(cut).update(collection(table))
    cut.sets = [one._replace(**collection(one)) for one in table.sets]
    if table.negatives is not None:  # which stay with their row's first passage
        owners, keys = table.negatives[:, torch.isin(table.negatives[0], rows)]
        places, keys = spread(keys)
        cut.negatives = torch.stack([torch.searchsorted(rows, owners[places]), keys])
    return cut


def _with_places(table: Table, whole: Column, spans: np.ndarray, places: np.ndarray) -> Table:
    """With a group for each document, and names such as notes.md:12, or a.md:12:80 in a line."""
    assert table.numbers is not None and table.column.documents is not None
    (numbers,), ids = table.numbers, table.ids
    documents, in_files = table.column.documents[numbers], table.in_files(torch.arange(len(table)))
    files: Sequence[str] | None = whole.names if isinstance(whole, DocumentColumn) else None

    def name(row: int) -> str:
        line, column = places[int(numbers[row])].tolist()
        text = files[int(documents[row])] if files else ids[row] if ids else None
        place = f"{line}" if column == 1 else f"{line}:{column}"
        return f"{text or f'row {int(in_files[row]) + 1}'}:{place}"

    if table.groups is None:
        table = table.changed(groups=documents, has_found_groups=True)
    if isinstance(whole, DocumentColumn):
        table = table.changed(spans=spans[numbers.numpy()], encoding=whole.encoding)
    return table.changed(ids=Lazy(name, len(table)))
