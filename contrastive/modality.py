"""The contract of a kind of item, and the kinds that there are."""

import pkgutil
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.data.batch import Items
from contrastive.data.columns import Collated, Column, Options, checksums_of, digest_of
from contrastive.data.splits.rules import first_copies
from contrastive.data.table import Table
from contrastive.data.tables.cells import BadCell, as_text, is_empty
from contrastive.data.tables.lists import parse_list
from contrastive.data.views import ItemViews, Steps
from contrastive.errors import UserError
from contrastive.recipe import Facts, Layers, Recipe

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator, TransformerMixin

CELLS_SAMPLED = 1_000
_KINDS: dict[str, "Modality"] = {}


class Problem(NamedTuple):
    """What an `Estimator` is to be fitted to."""

    task: str  # "classification", "regression" or "multilabel"
    rows: int
    columns: int
    outputs: int  # classes or tags, or 1 for a number


class Estimator(NamedTuple):
    """A baseline that learns the labels from the items by itself, with scikit-learn."""

    inputs: "TransformerMixin"  # items -> a matrix, dense or sparse
    # A regressor, or a classifier for classes or for one tag. None if it would take too long.
    model: Callable[[Problem], "BaseEstimator | None"]


Baseline = Callable[[Items], Tensor] | Estimator  # the first gives (N, D) for the usual probes
Sampler = Callable[[int], Items]  # at most so many training items, the same at every call


class Modality:
    """A kind of item: how a table's cells become batches, and which encoder and views they get.

    Defining a subclass with a `name` makes that a value of `data.kind`. It must set
    `encoder_class`. Everything else has a default, which suits items that are strings.
    """

    name = "custom"
    encoder_class: ClassVar[Any] = None  # the only code that a saved file may ask for
    other_encoders: ClassVar[Sequence[Any]] = ()  # more such classes, each with a `variant`
    priority = 100  # where several kinds recognise a column, the highest wins
    has_names = True  # whether an item's text names it, as a vector's would not
    reads_words = False  # whether any words are an item, such as NA or the name of a class
    is_identifier = False  # whether an item means nothing but what training saw of it, as an id
    has_vocabulary = False  # whether its encoders have weights for each name that training saw
    list_kind = ""  # the kind whose items are lists of this one's, if any
    file_name: ClassVar[re.Pattern[str] | None] = None  # found in the names of its files, if any
    document_name: ClassVar[re.Pattern[str] | None] = None  # the same, for files of many items
    file_formats = ""  # their names, for messages
    readers: ClassVar[Sequence[Any]] = ()  # its sources, which `contrastive.data` offers by name
    options: ClassVar[dict[str, Any]] = {}  # its own settings under `data`, with their defaults

    defaults = Recipe()  # its layer of the recipe
    needs_items = True  # whether its encoders are built from the training items
    argument = "items"  # the argument by which a function that builds them says that it does
    encoder_options = "auto"  # the options of `encoder=` that read it, for messages
    is_costly = False  # whether a frozen encoder's features are worth keeping
    raw_baseline = "raw"  # what `raw_features` are called in summary.json

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _KINDS[cls.name] = cls()

    @property
    def plural(self) -> str:
        return f"{self.name}s"

    # From cells to batches

    def recognise(self, cell: Any) -> bool:
        """Whether a cell looks like an item of this kind, for `data.kind=auto`."""
        return False

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        """Whether a column is of this kind. One bad cell is reported, and changes nothing."""
        return share_of(sample, self.recognise) > 0.5

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        """The test for a cell of this column that holds no item."""
        return is_empty

    def item(self, cell: Any) -> Hashable:
        """A value that equal items share. A `BadCell` is reported with its line."""
        if isinstance(cell, list | dict | bytes):
            raise BadCell(f"holds a {type(cell).__name__} where one {self.name} belongs")
        return as_text(cell)

    def parser(self, cells: Sequence[Any]) -> Callable[[Any], Hashable]:
        """`item` for the cells of this column, if the whole column decides how they are read."""
        return self.item

    def several(self, cell: Any) -> list[Any]:
        """The cells in a cell of hard negatives: itself, or those of a list."""
        try:
            found = parse_list(cell)
        except ValueError as error:
            raise BadCell(str(error)) from None
        return [cell] if found is None else found

    def collate(self, items: list[Any]) -> Items:
        """Some results of `item` -> what the encoder's `prepare` takes."""
        return items

    def column(self, cells: Any) -> Column:
        """The column of the distinct `items` of a `Numbering`."""
        items, digest = cells.items, digest_of(ascii(cells.items).encode())
        names = list(map(str, items)) if self.has_names else row_names(cells)
        values = Collated(items, self.collate)
        return Column(cells.heading, self, names, values, digest, checksums_of(items))

    def in_shards(self, samples: Any, role: str, heading: str) -> Column | None:
        """A column with an item for each of the `Samples`, if the kind can stay on disk."""
        return None

    def is_plain_file(self, cell: Any) -> bool:
        """For the index of shards: false if a cell may be a file that has to be measured."""
        return True

    def divided(self, table: Table, side: int, encoder: Any, options: Options) -> Table:
        """With a row for each part of this column's items, if the encoder reads them in parts."""
        return table

    def contents(self, column: Column, encoder: Any) -> np.ndarray | None:
        """(M,) hashes, if items that differ may be one to the encoder, which may be None."""
        return None

    def knows(self, column: Column, encoder: Any) -> Tensor | None:
        """(M,) false for the items that the encoder cannot tell apart, if there may be any."""
        return encoder.knows(column[torch.arange(len(column))]) if self.has_vocabulary else None

    def mostly_unknown(self, column: Column, encoder: Any) -> str | None:
        """Why the encoder, which may be None, would miss most of what the column holds."""
        return None

    def copies(self, column: Column) -> Tensor:
        """(M,) numbers that a loaded column's copies and near-copies share, to stay in one split.

        An item that may well recur by chance has -1. See `contrastive.data.splits.copies`.
        """
        return first_copies(column.identities)

    def warnings(self, column: Column, counts: Tensor, setting: str) -> Iterator[str]:
        """What is amiss with a column whose items occur `counts` (M,) times in training."""
        yield from ()

    # From what a user passes

    def table(self, given: Any) -> Table | None:
        """An object of the user's as a table of this kind, if it can be nothing else."""
        return None

    def files_among(self, root: Path, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """Of the files in a folder, its own and the rest."""
        found: tuple[list[str], list[str]] = [], []
        pattern = self.file_name or self.document_name
        for path in paths:
            found[not (pattern and pattern.search(path))].append(path)
        return found

    def claims_query(self, query: str) -> int:
        """How surely the `query=` of a search is of this kind: from 0 to 4."""
        return 1

    def queries(self, query: str, encoder: Any, encoding: str | None) -> Table | None:
        """The items that `query=` names, if not itself or the lines of a .txt file."""
        return None

    # Learning

    def encoder(self, items: Items = None, **settings: Any) -> Any:
        """The default encoder. With `needs_items`, `items` are the distinct ones of training."""
        tuning = {key: settings.pop(key, "auto") for key in ("freeze", "lr_scale")}
        return self.encoder_class(**settings).tune(**tuning)

    def light_encoder(self, items: Items, **settings: Any) -> Any:
        """One that is quick enough to read the features of ids, which `items` are."""
        return self.encoder(items, **settings)

    def from_transformers(self, **settings: Any) -> Any:
        """A Hugging Face model as its encoder."""
        raise UserError(
            f"encoder=transformers does not read {self.plural}. Use {self.encoder_options}."
        )

    def teacher(self, name: str, column: Column, image_size: Any) -> Any:
        """A published model, as it is to read a loaded column once."""
        return self.from_transformers(name=name, image_size=image_size)

    def layers(self, facts: Facts) -> Layers:
        """Its layers of the recipe for a run on single items, by name and lowest first."""
        return {self.plural: self.defaults}

    def settled_options(
        self, config: Mapping[str, Any], group: str, column: Column, saved: Any, build: Any
    ) -> dict[str, Any]:
        """The values that its `options` come to, where the data or the encoder decides them.

        Args:
            config: the command's settings.
            group: "encoder", "query_encoder" or "key_encoder".
            saved: the encoder that the command starts from, if any.
            build: instantiates settings that have a `_target_`.
        """
        return {}

    def configure(
        self, config: Mapping[str, Any], group: str, column: Column, saved: Any
    ) -> dict[str, Any]:
        """The settings of an encoder, once the `settled_options` are in `config`."""
        return dict(config[group])

    def as_encoder(self, built: nn.Module, config: Mapping[str, Any]) -> nn.Module:
        """A bare backbone as an encoder, where the kind can tell how."""
        return built

    def steps(self) -> Steps:
        """The default augmentation: name -> a function of prepared inputs and a generator."""
        return {}

    def views(self, encoder: Any, recipe: Recipe) -> Any:
        return ItemViews(self.steps(), recipe.views, [self.name])

    def raw_features(self, encoder: Any, count: int) -> Callable[[Items], Tensor] | None:
        """What a probe of `count` items makes of no encoder at all: items -> (N, D)."""
        return None

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        """What can be had without training, by its name in summary.json.

        Args:
            sample: the items on which features may be fitted.
            count: how many items will be probed.
        """
        raw = self.raw_features(encoder, count)
        return {self.raw_baseline: raw} if raw else {}

    # Saving and showing

    def describe(self, encoder: Any) -> dict[str, Any] | None:
        """What `rebuild` needs, as plain values; None for a class of the user's."""
        if type(encoder) in self.other_encoders:
            return {"variant": encoder.variant, **encoder.description()}
        return encoder.description() if type(encoder) is self.encoder_class else None

    def rebuild(self, saved: dict[str, Any], backbone: nn.Module | None, file: Path) -> Any:
        """An encoder with new weights, from its description in `file`."""
        classes = {None: self.encoder_class} | {one.variant: one for one in self.other_encoders}
        settings = dict(saved)
        return classes[settings.pop("variant", None)].rebuild(settings)

    def export_contents(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]] | None:
        """The tensors and metadata of a .safetensors file, if the kind has a layout of its own."""
        return None

    def export(self, model: Any, path: Path, int8: bool) -> None:
        """Write an encoder or a tower in a format other than .safetensors, as `path` names it."""
        raise UserError(
            f"A model of {self.plural} cannot be written to {path.name}. End the name in "
            ".safetensors."
        )

    def save_preprocessing(self, encoder: Any, folder: Path) -> None:
        """For a half of a model such as CLIP: write what transformers prepares its items with."""
        raise NotImplementedError

    def pictures(self, items: Items, size: int | None = None, encoder: Any = None) -> Tensor | None:
        """Items as uint8 (N, 3, H, W), for a report: at `size`, or small as `encoder` sees them."""
        return None

    def views_pictures(self, items: Items, views: Any, generator: torch.Generator) -> list[Tensor]:
        """Items and then several of their views, each as `pictures` gives them."""
        return []

    def thumbnail(self, file: Path, size: int, encoder: Any = None) -> Tensor | None:
        """One of its files as uint8 (C, H, W), not much smaller than `size`."""
        return None


def modalities() -> list[Modality]:
    """The built-in kinds and the user's, by falling priority."""
    _import_built_in()
    return sorted(_KINDS.values(), key=lambda kind: -kind.priority)


def modality_of(name: str, is_required: bool = False) -> Modality:
    """The kind of this name. That of a user's own module, which has none, is `Modality` itself."""
    _import_built_in()
    if is_required and name not in _KINDS:
        raise UserError(
            f"The kind {name!r} is not built in. Import the module that defines it, or name that "
            "module in plugins=[...] on the command line."
        )
    return _KINDS.get(name) or Modality()


def choose_modality(
    cells: Sequence[Any], kind: str = "auto", setting: str = "data.kind"
) -> Modality:
    """That of `kind`, or with "auto" the one that the cells look like. `setting` holds `kind`."""
    kinds = modalities()
    if kind not in ("auto", *_KINDS):
        raise UserError(
            f"{setting} is {kind!r}. Use auto, {', '.join(sorted(_KINDS))}, or name the "
            "module that defines it in plugins=[...]."
        )
    if cells and isinstance(cells[0], tuple):  # only one kind reads several columns
        found = next(one for one in kinds if one.matches(cells[:1], cells))
        if kind not in ("auto", found.name):
            raise UserError(f"{setting}={kind} needs one column. Name it without brackets.")
        return found
    if kind != "auto":
        return _KINDS[kind]
    sample = [cell for cell in cells[:: len(cells) // CELLS_SAMPLED + 1] if not is_empty(cell)]
    sample = [cell.strip() if isinstance(cell, str) else cell for cell in sample]
    try:
        return next(one for one in kinds if one.matches(sample, cells))
    except BadCell as doubt:
        raise UserError(f"A column {doubt.args[0].format(setting=setting)}.") from None


def transformers_encoder(
    kind: str, image_size: Any, max_length: int | None, dropout: float | None, **options: Any
) -> Any:
    """A Hugging Face model as the encoder of this kind of item. It is `encoder=transformers`."""
    settings = {"image_size": image_size, "max_length": max_length, "dropout": dropout}
    return modality_of(kind).from_transformers(**settings, **options)


def as_table(given: Any) -> Table:
    """Pass a `Table` through, and wrap what a kind takes for its own, such as a Dataset."""
    if isinstance(given, Table):
        return given
    return next(found for kind in modalities() if (found := kind.table(given)) is not None)


def check_kind(encoder: Any, column: Column, setting: str) -> None:
    """A user's own module takes any items that are not files."""
    is_any = type(modality_of(encoder.kind)) is Modality and not column.modality.file_name
    if encoder.kind != column.kind and not is_any:
        raise UserError(
            f"The encoder takes {encoder.kind} inputs, but {column.heading or 'the data'} holds "
            f"{column.modality.plural}. Give it an encoder of that kind, or set {setting}."
        )


def names_a_file(name: str) -> bool:
    """Whether a name is that of a file of any kind of item."""
    _import_built_in()
    return any(kind.file_name and kind.file_name.search(name) for kind in _KINDS.values())


def share_of(sample: Sequence[Any], test: Callable[[Any], Any]) -> float:
    return sum(bool(test(cell)) for cell in sample) / max(1, len(sample))


def row_names(cells: Any) -> list[str]:
    return [f"row {cells.table.row_number(row) + 1}" for row in cells.first_rows]


@cache
def _import_built_in() -> None:
    for folder in pkgutil.iter_modules([str(Path(__file__).with_name("modalities"))]):
        if folder.ispkg:
            import_module(f"{__package__}.modalities.{folder.name}.kind")
