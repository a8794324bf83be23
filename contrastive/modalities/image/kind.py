"""Images: files of many formats, or arrays."""

import io
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from contrastive.data.batch import Items
from contrastive.data.columns import Column, checksums_of
from contrastive.data.files import Unreadable
from contrastive.data.splits.copies import copies_in
from contrastive.data.table import Table
from contrastive.data.tables.cells import as_file
from contrastive.data.tables.numbering import shard_files
from contrastive.errors import UserError
from contrastive.modalities.image.augment.views import Pipeline, Views, mild_steps
from contrastive.modalities.image.column import image_column
from contrastive.modalities.image.copies import signatures
from contrastive.modalities.image.decoding.decode import (
    FORMAT_NAMES,
    IMAGE_NAME,
    choose_images,
    is_8_bit,
    read_image,
)
from contrastive.modalities.image.decoding.decoders import FileDecoder
from contrastive.modalities.image.defaults import image_layers
from contrastive.modalities.image.encoders.backbones import FAMILIES, rebuild, small_cnn
from contrastive.modalities.image.encoders.encoder import Encoder, centre_crops
from contrastive.modalities.image.encoders.export import export_contents, export_onnx
from contrastive.modalities.image.encoders.published import from_transformers, save_processor
from contrastive.modalities.image.encoders.resizing import patch_size
from contrastive.modalities.image.patches import IMAGES_FITTED, random_patches
from contrastive.modalities.image.pixel_format import (
    AUTO,
    as_rgb,
    as_size,
    height_width,
    scale_size,
)
from contrastive.modalities.image.pixels import Pixels
from contrastive.modalities.image.settings import encoder_settings, settled_size
from contrastive.modalities.image.sources.arrays import Digits, Npz, Torchvision
from contrastive.modalities.image.sources.datasets import TorchDataset
from contrastive.modalities.image.sources.files import ImageTable, Shards, read_listed
from contrastive.modality import Baseline, Modality, Sampler, modalities
from contrastive.models.base import BackboneNeeded, BaseEncoder
from contrastive.models.tower import Tower, encoder_of
from contrastive.recipe import Facts, Layers, Recipe
from contrastive.runtime.terminal import say

MOST_RAW = 200_000  # images whose pixels are probed; as floats they take 2.5 GB
TEACHERS_ZOOM = 3
RAW_SIDE, LARGEST_PICTURE, VIEWS_SHOWN = 32, 128, 8


class Images(Modality):
    name = "image"
    encoder_class = Encoder
    priority = 30
    file_name = IMAGE_NAME
    file_formats = FORMAT_NAMES
    readers = (Digits, ImageTable, Npz, Shards, TorchDataset, Torchvision, read_image)
    options: ClassVar[dict[str, Any]] = {
        "image_size": None,
        "channels": "auto",
        "range": "auto",
        "page": None,
    }
    needs_items = False
    argument = "image_size"
    encoder_options = "transformers, timm, torchvision, resnet18 or small_cnn"
    defaults = Recipe(encoder="small_cnn", augment="mild", epochs=50)
    is_costly = True
    raw_baseline = "pixels"

    def recognise(self, cell: Any) -> bool:
        """Images come in many formats, so these are also all files that no other kind knows."""
        if isinstance(cell, bytes | dict | Path):
            others = (kind for kind in modalities() if kind.file_name and kind is not self)
            return not any(kind.recognise(cell) for kind in others)
        return bool(IMAGE_NAME.search(str(cell)))

    def item(self, cell: Any) -> str | bytes:
        return as_file(cell, self.name)

    def column(self, cells: Any) -> Column:
        column = image_column(FileDecoder(cells.files()), cells.heading)
        return (
            column
            if cells.table.is_literal
            else replace(column, checksums=checksums_of(cells.items))
        )

    def in_shards(self, samples: Any, role: str, heading: str) -> Column:
        return image_column(FileDecoder(shard_files(samples, role, heading)), heading)

    def is_plain_file(self, cell: Any) -> bool:
        """Whether a cell is surely no image with more than 8 bits or three bands."""
        with suppress(Unreadable):
            return (
                is_8_bit(io.BytesIO(cell))
                if isinstance(cell, bytes)
                else not isinstance(cell, Path)
            )
        return True

    def table(self, given: Any) -> Table:
        return TorchDataset(given)

    def files_among(self, root: Path, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        return choose_images(root, paths)

    def copies(self, column: Column) -> Tensor:
        return copies_in(column, lambda images: signatures(images.pixels))

    def encoder(self, items: Items = None, **settings: Any) -> Encoder:
        return small_cnn(**settings)

    def from_transformers(
        self, image_size: Any = None, max_length: Any = None, dropout: Any = None, **settings: Any
    ) -> Encoder:
        if max_length is not None or dropout is not None:
            raise UserError("max_length and dropout are settings of text models. Leave them null.")
        return from_transformers(image_size, **settings)

    def teacher(self, name: str, column: Column, image_size: Any) -> Encoder:
        """Small images gain little from a model's own size, which costs several times as much."""
        encoder = from_transformers(image_size, name)
        side = TEACHERS_ZOOM * max(column.stored_size or height_width(encoder.image_size))
        size = scale_size(side, 1, patch_size(encoder.backbone))
        if image_size == "auto" and max(height_width(size)) < max(height_width(encoder.image_size)):
            with suppress(UserError):  # some take only their own size
                encoder.width_for([Pipeline({}, size)])
                return from_transformers(size, name)
        return encoder

    def layers(self, facts: Facts) -> Layers:
        return {**super().layers(facts), **image_layers(facts)}

    def settled_options(
        self, config: Mapping[str, Any], group: str, column: Column, saved: Any, build: Any
    ) -> dict[str, Any]:
        return {"image_size": settled_size(config, group, column.decoder, saved, build)}  # type: ignore[attr-defined]

    def configure(
        self, config: Mapping[str, Any], group: str, column: Column, saved: Any
    ) -> dict[str, Any]:
        if saved is not None and group == "encoder":
            saved.image_size = as_size(config["data"]["image_size"])
        return encoder_settings(config, group)

    def as_encoder(self, built: nn.Module, config: Mapping[str, Any]) -> nn.Module:
        is_bare = not isinstance(built, BaseEncoder)
        return Encoder(built, config["data"]["image_size"]) if is_bare else built

    def views(self, encoder: Any, recipe: Recipe) -> Views:
        return Views(encoder.image_size, mild_steps(recipe), recipe.views, recipe.shrink)

    def raw_features(self, encoder: Any, count: int) -> Callable[[Items], Tensor] | None:
        """Pixels in the encoder's proportions, with at most the area of a square of 32."""
        height, width = height_width(encoder.image_size)
        stretch = math.sqrt(width / height)

        def pixels(batch: Pixels) -> Tensor:
            side = min(RAW_SIDE, *batch.pixels.shape[2:])
            shape = as_size([math.ceil(side / stretch), math.ceil(side * stretch)])
            return centre_crops(batch, shape).flatten(1) / 255

        if count > MOST_RAW:
            say(f"Pixels and their patches are not probed above {MOST_RAW:,} labelled images.")
            return None
        return pixels

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        found = super().baselines(encoder, sample, count)
        if found:  # or the images are too many
            found["patches"] = random_patches(sample(IMAGES_FITTED), encoder.image_size, count)
        return found

    def describe(self, encoder: Any) -> dict[str, Any] | None:
        return encoder.description() if isinstance(encoder, Encoder) else None

    def rebuild(self, saved: dict[str, Any], backbone: nn.Module | None, file: Path) -> Encoder:
        architecture, size = saved["architecture"], saved["image_size"]
        if backbone is None:
            if architecture is None or architecture["family"] not in FAMILIES:
                raise BackboneNeeded(file, {"image_size": size})
            backbone = rebuild(architecture, size).backbone
        return Encoder.from_description(backbone, saved)

    def export_contents(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]] | None:
        """An encoder alone keeps its backbone's own key names, for other programs."""
        return export_contents(model) if isinstance(model, Encoder) else None

    def export(self, model: Any, path: Path, int8: bool) -> None:
        if int8:
            raise UserError("int8 is for the .onnx file of a text model. Drop it.")
        if path.suffix != ".onnx":
            raise UserError(
                f"A model of images cannot be written to {path.name}. End the name in "
                ".safetensors or .onnx."
            )
        export_onnx(encoder_of(model), model.projector if isinstance(model, Tower) else None, path)

    def save_preprocessing(self, encoder: Any, folder: Path) -> None:
        save_processor(encoder, folder)

    def pictures(self, items: Items, size: int | None = None, encoder: Any = None) -> Tensor:
        shown = size or encoder.image_size
        return as_rgb(
            centre_crops(
                items, scale_size(shown, min(1, LARGEST_PICTURE / max(height_width(shown))))
            )
        )

    def views_pictures(self, items: Items, views: Any, generator: torch.Generator) -> list[Tensor]:
        size = views.pipelines[0].size
        columns = [centre_crops(items, size)]
        while len(columns) <= VIEWS_SHOWN:
            for view in views(items, generator):
                columns.append(
                    (interpolate(view, size) * 255).round().clamp(0, 255).to(torch.uint8)
                )
        return list(map(as_rgb, columns))

    def thumbnail(self, file: Path, size: int, encoder: Any = None) -> Tensor:
        return read_listed(file, size, getattr(encoder, "pixel_format", AUTO)).pixels
