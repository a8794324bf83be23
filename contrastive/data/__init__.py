"""Data modules, the sources that they read, and the resumable loader."""

from contrastive.data.images.arrays import Npz
from contrastive.data.images.datasets import TorchDataset, as_source
from contrastive.data.images.decode import read_image
from contrastive.data.images.folder import Folder
from contrastive.data.images.image_set import ImageSet
from contrastive.data.images.prepare import Data, load_data
from contrastive.data.images.public import Digits, Torchvision
from contrastive.data.images.source import Source
from contrastive.data.images.table import Table
from contrastive.data.shards.images import Shards

__all__ = [
    "Data",
    "Digits",
    "Folder",
    "ImageSet",
    "Npz",
    "Shards",
    "Source",
    "Table",
    "TorchDataset",
    "Torchvision",
    "as_source",
    "load_data",
    "read_image",
]
