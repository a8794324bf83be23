"""Images: where they come from, how they are decoded and stored, and how they are split."""

from contrastive.data.arrays import Npz
from contrastive.data.datasets import TorchDataset, as_source
from contrastive.data.decode import read_image
from contrastive.data.folder import Folder
from contrastive.data.image_set import ImageSet
from contrastive.data.prepare import Data, load_data
from contrastive.data.public import Digits, Torchvision
from contrastive.data.source import Source
from contrastive.data.table import Table

__all__ = [
    "Data",
    "Digits",
    "Folder",
    "ImageSet",
    "Npz",
    "Source",
    "Table",
    "TorchDataset",
    "Torchvision",
    "as_source",
    "load_data",
    "read_image",
]
