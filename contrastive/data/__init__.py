"""Sources that return a `Table`; its splits and batches; and the data module that serves them."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from contrastive.lazy import on_first_use

if TYPE_CHECKING:
    from contrastive.data.batch import Batch
    from contrastive.data.module import DataModule
    from contrastive.data.prepare import Data, load_data
    from contrastive.data.sources.folder import Folder
    from contrastive.data.sources.items import TableItems
    from contrastive.data.sources.pairs import Catalogue, read_pairs
    from contrastive.data.split import Split
    from contrastive.data.table import Table
    from contrastive.data.tables.cells import BadCell

__all__ = [
    "BadCell",
    "Batch",
    "Catalogue",
    "Data",
    "DataModule",
    "Folder",
    "Split",
    "Table",
    "TableItems",
    "load_data",
    "read_pairs",
]

# Imported on first use, because the kinds are built on this package.
_common = on_first_use(
    __name__,
    {
        "BadCell": "data.tables.cells",
        "Batch": "data.batch",
        "DataModule": "data.module",
        "Folder": "data.sources.folder",
        "Split": "data.split",
        "Table": "data.table",
        "TableItems": "data.sources.items",
        **dict.fromkeys(("Catalogue", "read_pairs"), "data.sources.pairs"),
        **dict.fromkeys(("Data", "load_data"), "data.prepare"),
    },
)


def __getattr__(name: str) -> Any:
    """The names above, and the `readers` that each kind brings, such as `TorchDataset`."""
    if name not in __all__ and not name.startswith("_") and not find_spec(f"{__name__}.{name}"):
        from contrastive.modality import modalities

        for reader in (reader for kind in modalities() for reader in kind.readers):
            if reader.__name__ == name:
                return reader
    return _common(name)
