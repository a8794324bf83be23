"""Series: numbers over time, with any number of channels, of any length, and with gaps."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.batch import Items
from contrastive.data.columns import Column
from contrastive.data.decoded import Unreadable
from contrastive.data.sources.items import TableItems
from contrastive.data.splits.copies import copies_in, projected
from contrastive.data.table import Table
from contrastive.data.tables.cells import as_file
from contrastive.data.tables.lists import parse_list
from contrastive.data.tables.reader import TableReader
from contrastive.data.views import ItemViews, Steps
from contrastive.errors import UserError
from contrastive.modalities.series.encoder import (
    SERIES_SAMPLED,
    SeriesEncoder,
    by_length,
    each,
    sample_of,
)
from contrastive.modalities.series.kernels import RandomKernels
from contrastive.modalities.series.series import TABLE_NAME, Series, padded, read_series, steps_of
from contrastive.modalities.series.source import SeriesColumn, SeriesItems, short_place
from contrastive.modalities.series.views import Jitter, TimeCrop
from contrastive.modality import Baseline, Modality, Sampler, share_of
from contrastive.recipe import Facts, Layers, Recipe
from contrastive.seeds import derive_generator

ONE_LENGTH = 0.8  # flat lists are vectors if this share of them have one length
MOST_RAW = 2_048  # values of one item in the raw baseline
# Of the random kernels: the most features of one item, and of all items and all steps together.
MOST_KERNELS, KERNEL_VALUES, KERNEL_RESPONSES = 10_080, 2 * 10**7, 2 * 10**9
PICTURE_SIDE, VIEWS_SHOWN = 128, 8
COLOURS = ("navy", "darkorange", "seagreen", "crimson", "purple", "teal")  # of the first channels
SMOOTHING = 3  # lines are drawn this many times as large, and then reduced
MOST_POINTS = 2_000
STEPS_COMPARED, FEWEST_COMPARED = 64, 16  # fewer steps are alike by chance
TOLERANCE = 0.02  # standard deviations between near-copies


class OverTime(Modality):
    """What the kinds share whose encoder is a `PaddingEncoder`."""

    is_costly = True

    def array(self, item: Any, encoder: Any) -> np.ndarray:
        """An item as (C, T), for a picture. `encoder` may be None."""
        raise NotImplementedError

    def draw(self, arrays: Sequence[np.ndarray], size: int, frames: Sequence[np.ndarray]) -> Tensor:
        """See `line_pictures`."""
        raise NotImplementedError

    def signature(self, values: Tensor) -> Tensor:
        """An `array` (C, T) -> (D,), in which near-copies are within a distance of 1; or NaN."""
        raise NotImplementedError

    def copies(self, column: Column) -> Tensor:
        def signatures(items: Items) -> Tensor:
            arrays = (torch.tensor(self.array(item, None), dtype=torch.float32) for item in items)
            return torch.stack(list(map(self.signature, arrays)))

        return copies_in(column, signatures)

    def pictures(self, items: Items, size: int | None = None, encoder: Any = None) -> Tensor:
        arrays = [self.array(item, encoder) for item in items]
        return self.draw(arrays, size or PICTURE_SIDE, arrays)

    def views_pictures(self, items: Items, views: Any, generator: torch.Generator) -> list[Tensor]:
        columns = [arrays := [self.array(item, None) for item in items]]
        while len(columns) <= VIEWS_SHOWN:
            for view in (plan(slice(None)) for plan in views.plan(padded(arrays), generator)):
                rows = zip(view.numpy(), steps_of(view).sum(2)[:, 0].tolist(), strict=True)
                columns.append([row[:, :length] for row, length in rows])
        return [self.draw(column, PICTURE_SIDE, arrays) for column in columns]

    def raw_features(self, encoder: Any, count: int) -> Callable[[Items], Tensor] | None:
        """What the network is given, with each item stretched or averaged to one length."""
        if not isinstance(encoder, self.encoder_class):
            return None

        def resized(item: Any) -> Tensor:
            x = torch.from_numpy(encoder.array(item)).float()[None]
            return interpolate(x, min(256, -(-MOST_RAW // x.shape[1])), mode="area").flatten()

        return lambda items: torch.stack(list(map(resized, items)))


class TimeSeries(OverTime):
    name = "series"
    encoder_class = SeriesEncoder
    priority = 25
    has_names = False
    argument = "series"
    encoder_options = "series"
    defaults = Recipe(encoder="series", augment="series", batch_size=32, adamw_lr=2e-3)
    plural = "series"
    options: ClassVar[dict[str, Any]] = {"channel_axis": "auto"}
    readers = (SeriesItems,)

    def recognise(self, cell: Any) -> bool:
        return _numbers(cell) is not None

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        """Flat lists only if their lengths differ, and not all are whole numbers, as ids are."""
        if share_of(sample, _is_surely_a_series) > 0.5:
            return True
        lists = [values for values in map(_numbers, sample) if values is not None]
        lengths = Counter(values.shape[1] for values in lists)
        are_unequal = max(lengths.values(), default=0) < ONE_LENGTH * len(lists)
        are_many = len(lists) > max(len(sample) / 2, 5)
        return are_many and are_unequal and any((values % 1 > 0).any() for values in lists)

    def item(self, cell: Any) -> Series | Unreadable | str:
        """A bad cell is no fault of the table's: it is skipped like a bad file."""
        if isinstance(cell, Series | Unreadable):
            return cell
        try:
            listed = parse_list(cell) if isinstance(cell, str) else cell
            return str(as_file(cell, self.name)) if listed is None else Series.of(listed)
        except Unreadable as error:
            return error
        except ValueError as error:
            return Unreadable(f"it {error}")

    def several(self, cell: Any) -> list[Any]:
        """A flat list is one series. A list of lists is several, so channels need a third level."""
        found = super().several(cell)
        return found if all(isinstance(one, list | str) for one in found) else [cell]

    def column(self, cells: Any) -> Column:
        items, table = cells.items, cells.table
        are_files = [isinstance(item, str) for item in items]
        rows = zip(items, are_files, cells.first_rows, strict=True)
        names = [item if is_file else short_place(table, row) for item, is_file, row in rows]
        root = table.root if any(are_files) else None
        title = f"{table.title}, column {cells.heading}"
        return SeriesColumn(
            cells.heading, self, names, root=root, cells=items, title=title, encoding=table.encoding
        )

    def claims_query(self, query: str) -> int:
        is_file = TABLE_NAME.search(query) or query.lower().endswith((".npy", ".npz", ".ts"))
        return 2 * bool(is_file or _numbers(query) is not None)

    def queries(self, query: str, encoder: Any, encoding: str | None) -> Table:
        """A file of one series or of many, or a list."""
        if query.lower().endswith((".npz", ".ts")):
            return SeriesItems(query, labels="none", encoding=encoding)
        if _numbers(query) is None and not Path(query).expanduser().is_file():
            raise UserError(f"There is no file {query}. Set query= to a file of series.")
        reader = TableReader("the query", {"input": {"item": [query]}})
        reader.encoding = encoding
        return TableItems(reader, kind=self.name, na_filter=False)

    def encoder(self, items: Items = None, **settings: Any) -> SeriesEncoder:
        return SeriesEncoder.fitted(items, **settings)

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        """With random kernels, which are fewer where there are many series or long ones."""
        baselines = super().baselines(encoder, sample, count)
        if not (count and isinstance(encoder, SeriesEncoder)):
            return baselines
        series = sample(SERIES_SAMPLED)
        steps = count * fmean(one.values.shape[1] for one in series)
        width = int(min(MOST_KERNELS, KERNEL_VALUES / count, KERNEL_RESPONSES / steps))
        examples = sample_of(series, encoder.array)
        kernels = RandomKernels(examples, width, derive_generator("kernels"))

        def features(items: Items) -> Tensor:
            return by_length(kernels, each(encoder.array, items), torch.device("cpu"))

        return baselines | {"random_kernels": features}

    def layers(self, facts: Facts) -> Layers:
        """Views add little to the fixed features, so a run on them alone is short."""
        is_told = facts.positives or facts.uses_labels or facts.teacher
        most, samples = (40, 100_000) if is_told else (20, 5_000)  # epochs, and series in them all
        epochs: Any = min(most, max(1, round(samples / facts.items))) if facts.items else "auto"
        return {self.plural: self.defaults, "the number of series": Recipe(epochs=epochs)}

    def steps(self) -> Steps:
        return {"crop": TimeCrop(), "jitter": Jitter()}

    def views(self, encoder: Any, recipe: Recipe) -> ItemViews:
        return ItemViews({**self.steps(), "jitter": Jitter(recipe.gain)}, recipe.views, [self.name])

    def signature(self, values: Tensor) -> Tensor:
        """Each channel's shape, level and spread. Near-copies differ as by rounding."""
        values = values.nan_to_num()
        spread, level = torch.std_mean(values, 1, correction=0, keepdim=True)
        spread = torch.where(spread > 0, spread, 1)
        shape = interpolate((values - level)[None] / spread, STEPS_COMPARED, mode="nearest")[0]
        scale = torch.cat([(level / spread).asinh(), spread.log()], 1) * STEPS_COMPARED**0.5
        found = projected(torch.cat([shape, scale], 1).view(1, -1))
        return found[0] / TOLERANCE if values.shape[1] >= FEWEST_COMPARED else found[0] * torch.nan

    def array(self, item: Series, encoder: Any) -> np.ndarray:
        """Each channel is standardised by itself, so that all show."""
        values = np.nan_to_num(item.filled())
        spread = values.std(1, keepdims=True)
        return (values - values.mean(1, keepdims=True)) / np.where(spread > 0, spread, 1)

    def draw(self, arrays: Sequence[np.ndarray], size: int, frames: Sequence[np.ndarray]) -> Tensor:
        return line_pictures(arrays, size, frames)

    def thumbnail(self, file: Path, size: int, encoder: Any = None) -> Tensor:
        return self.pictures([read_series(file)], size)[0]


def _is_surely_a_series(cell: Any) -> bool:
    """A list of channels, or the name of a table."""
    if _numbers(cell) is None:
        return isinstance(cell, str) and bool(TABLE_NAME.search(cell))
    return isinstance((parse_list(cell) or [0])[0], list)


def _numbers(cell: Any) -> np.ndarray | None:
    """(C, T), if the cell is or spells a series."""
    with suppress(ValueError):
        if (listed := parse_list(cell)) and not isinstance(listed[0], str):
            return Series.of(listed).values
    return None


def line_pictures(arrays: Sequence[np.ndarray], size: int, frames: Sequence[np.ndarray]) -> Tensor:
    """uint8 (N, 3, size, size) of N arrays (C, T), each on the axes of its one of `frames`."""
    side, pictures = SMOOTHING * size, []
    for values, frame in zip(arrays, frames, strict=True):
        low, high = np.nanmin(frame), np.nanmax(frame)
        xs = side * (np.arange(values.shape[1]) + 0.5) / frame.shape[1]
        ys = side * (0.5 - 0.8 * (values - (low + high) / 2) / ((high - low) or 1))
        picture = Image.new("RGB", (side, side), "#f4f4f2")
        for colour, channel in zip(COLOURS, ys, strict=False):
            points = np.stack([xs, channel], axis=1)[np.isfinite(channel)]
            points = points[:: len(points) // MOST_POINTS + 1].ravel().tolist()
            if points:
                ImageDraw.Draw(picture).line(points + points[-2:], colour, SMOOTHING)
        pictures.append(np.asarray(picture.reduce(SMOOTHING)))
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
