"""What `data.image_size=auto` comes to."""

from contextlib import suppress
from statistics import median

from omegaconf import DictConfig

from contrastive.cli.build import build
from contrastive.cli.pretrained import has_pretrained_weights
from contrastive.modalities.image.decoding.raster import UnreadableImage
from contrastive.modalities.image.encoders.stem import patch_size
from contrastive.modalities.image.sizes import as_size, plain_size, scale_size
from contrastive.modalities.image.sources.source import Source

IMAGES_MEASURED, SIZE_STEP = 16, 16
ZOOS = tuple(f"contrastive.encoders.from_{zoo}" for zoo in ("timm", "torchvision", "transformers"))


def settle_image_size(config: DictConfig, source: Source) -> None:
    """`auto` is the size that suits the encoder, or less for small images and new weights."""
    size = config.data.image_size
    if size == "auto":
        size = config.recipe.photo_size
        if not has_pretrained_weights(config.encoder):
            fitting = -(-_usual_side(source, size) // SIZE_STEP) * SIZE_STEP
            size = scale_size(fitting, 1, _patch_size(config)) if fitting < size else size
    config.data.image_size = plain_size(as_size(size))


def _usual_side(source: Source, largest: int) -> int:
    sides = []
    for index in range(0, len(source), max(1, len(source) // IMAGES_MEASURED)):
        with suppress(UnreadableImage):  # it is reported when the data is loaded
            sides.append(min(source.read(index, draft=largest).shape[1:]))
    return int(median(sides or [largest]))


def _patch_size(config: DictConfig) -> int:
    """Found by building the named model at its usual size, which any model takes."""
    encoder = config.encoder
    if encoder.get("_target_") not in ZOOS or "resnet" in str(encoder.name):
        return 1
    return patch_size(build(encoder, image_size=config.recipe.photo_size).backbone)
