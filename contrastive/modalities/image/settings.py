"""What `image_size=auto` comes to, in the settings of a command."""

import math
from collections.abc import Mapping
from contextlib import suppress
from statistics import median
from typing import Any

from contrastive.data.files import Unreadable
from contrastive.modalities.image.decoding.decoders import Decoder, with_pixel_format
from contrastive.modalities.image.encoders.published import own_size
from contrastive.modalities.image.encoders.resizing import patch_size
from contrastive.modalities.image.pixel_format import as_size, plain_size, scale_size

IMAGES_MEASURED, SIZE_STEP, PRETRAINED_SIZE = 16, 16, 224
ZOOS = ("from_timm", "from_torchvision", "from_transformers", "transformers_encoder")


def settled_size(
    config: Mapping[str, Any], group: str, decoder: Decoder, saved: Any, build: Any
) -> int | list[int]:
    """See `Modality.settled_options`."""
    size, settings, is_tower = config["data"]["image_size"], config[group], group != "encoder"
    if saved is not None and (size == "auto" or is_tower or config.get("checkpoint")):
        size = saved.image_size  # only `train` on single images may change it
    elif is_tower and size == "auto":
        size = settings.get("image_size", "auto")
        if size == "auto" and settings.get("pretrained"):
            size = own_size(settings) or PRETRAINED_SIZE
    return plain_size(as_size(_automatic(config, decoder, build) if size == "auto" else size))


def encoder_settings(config: Mapping[str, Any], group: str) -> dict[str, Any]:
    """See `Modality.configure`. A tower that names no encoder takes the run's `encoder`."""
    settings = dict(config[group])
    if "_target_" not in settings:
        given = {key: value for key, value in settings.items() if value not in ("auto", None)}
        settings = dict(config.get("encoder") or {}) | given
    is_open = settings.get("image_size") == "auto" or "_target_" not in settings
    return settings | ({"image_size": config["data"]["image_size"]} if is_open else {})


def _automatic(config: Mapping[str, Any], decoder: Decoder, build: Any) -> Any:
    """The size that suits the encoder, or less for small images and new weights."""
    size, encoder = config["recipe"]["photo_size"], config["encoder"]
    if encoder.get("pretrained") or encoder.get("weights"):
        is_own = encoder.get("pretrained") and size == PRETRAINED_SIZE  # no recipe has chosen one
        return (own_size(encoder) if is_own else None) or size
    decoder = with_pixel_format(decoder, config["data"])
    steps = math.ceil(_usual_side(decoder, size) / SIZE_STEP)
    zoom = config["recipe"]["photo_zoom"]
    if (fitting := round(steps * SIZE_STEP * zoom)) >= size:
        return size
    package, _, factory = str(encoder.get("_target_")).rpartition(".")
    if package != "contrastive.encoders" or factory not in ZOOS or "resnet" in str(encoder["name"]):
        return fitting
    # The patches are found by building the model at its usual size, which any model takes.
    kind = {"kind": "image"} if factory == ZOOS[-1] else {}
    return scale_size(fitting, 1, patch_size(build(encoder, image_size=size, **kind).backbone))


def _usual_side(decoder: Decoder, largest: int) -> int:
    sides = []
    for index in range(0, len(decoder), max(1, len(decoder) // IMAGES_MEASURED)):
        with suppress(Unreadable):  # it is reported when the data is loaded
            sides.append(min(decoder.read(index, draft=largest).shape[1:]))
    return int(median(sides or [largest]))
