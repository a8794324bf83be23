"""Tables, folders and shards; their splits; and the data modules that serve them in order."""

from typing import TYPE_CHECKING

from contrastive.compat.aliases import on_first_use

if TYPE_CHECKING:
    from contrastive.data.folder_listing import folder_items
    from contrastive.data.items import Data, load_data
    from contrastive.data.pairs.catalogue import Catalogue
    from contrastive.data.tables.cells import BadCell
    from contrastive.data.tables.items import TableItems
    from contrastive.modalities.image.decoding.decode import read_image
    from contrastive.modalities.image.sources.arrays import Npz
    from contrastive.modalities.image.sources.datasets import TorchDataset, as_source
    from contrastive.modalities.image.sources.folder import Folder
    from contrastive.modalities.image.sources.public import Digits, Torchvision
    from contrastive.modalities.image.sources.shards import Shards
    from contrastive.modalities.image.sources.source import Source
    from contrastive.modalities.image.sources.table import Table
    from contrastive.modalities.image.storage.image_set import ImageSet
    from contrastive.modalities.series.source import SeriesItems

__all__ = [
    "BadCell",
    "Catalogue",
    "Data",
    "Digits",
    "Folder",
    "ImageSet",
    "Npz",
    "SeriesItems",
    "Shards",
    "Source",
    "Table",
    "TableItems",
    "TorchDataset",
    "Torchvision",
    "as_source",
    "folder_items",
    "load_data",
    "read_image",
]

# Imported on first use, because the sources of each kind are built on this package.
__getattr__ = on_first_use(
    __name__,
    {
        "BadCell": "data.tables.cells",
        "Catalogue": "data.pairs.catalogue",
        "TableItems": "data.tables.items",
        "SeriesItems": "modalities.series.source",
        "folder_items": "data.folder_listing",
        "Data": "data.items",
        "load_data": "data.items",
        "read_image": "modalities.image.decoding.decode",
        "Npz": "modalities.image.sources.arrays",
        "TorchDataset": "modalities.image.sources.datasets",
        "as_source": "modalities.image.sources.datasets",
        "Folder": "modalities.image.sources.folder",
        "Digits": "modalities.image.sources.public",
        "Torchvision": "modalities.image.sources.public",
        "Shards": "modalities.image.sources.shards",
        "Source": "modalities.image.sources.source",
        "Table": "modalities.image.sources.table",
        "ImageSet": "modalities.image.storage.image_set",
    },
)
