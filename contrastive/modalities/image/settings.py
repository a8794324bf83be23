"""What `image_size=auto` comes to, in the settings of a command."""

from collections.abc import Mapping, MutableMapping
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


def encoder_settings(
    config: MutableMapping[str, Any], group: str, decoder: Decoder, saved: Any, build: Any
) -> dict[str, Any]:
    """See `Modality.configure`. A tower that names no encoder takes the run's `encoder`."""
    data, given, is_tower = config["data"], config[group], group != "encoder"
    if saved is not None and (data["image_size"] == "auto" or config.get("checkpoint")):
        data["image_size"] = plain_size(saved.image_size)  # only training may change it
    elif is_tower and data["image_size"] == "auto":
        if given.get("image_size", "auto") != "auto":
            data["image_size"] = given["image_size"]
        elif given.get("pretrained"):
            data["image_size"] = plain_size(own_size(given) or PRETRAINED_SIZE)
    data["image_size"] = size = plain_size(as_size(_settled(config, decoder, build)))
    if saved is not None and not is_tower:
        saved.image_size = as_size(size)
        if saved.name not in (None, "small_cnn"):  # the rate of the default encoder is too high
            config["recipe"].pop("adamw_lr", None)
    settings = dict(given)
    if "_target_" not in given:
        settings = dict(config["encoder"]) | {
            k: v for k, v in given.items() if v not in ("auto", None)
        }
    is_open = settings.get("image_size") == "auto" or "_target_" not in settings
    return settings | ({"image_size": size} if is_open else {})


def _settled(config: Mapping[str, Any], decoder: Decoder, build: Any) -> Any:
    """`auto` is the size that suits the encoder, or less for small images and new weights."""
    if (size := config["data"]["image_size"]) != "auto":
        return size
    size, encoder = config["recipe"]["photo_size"], config["encoder"]
    if encoder.get("pretrained") or encoder.get("weights"):
        is_own = encoder.get("pretrained") and size == PRETRAINED_SIZE  # no recipe has chosen one
        return (own_size(encoder) if is_own else None) or size
    decoder = with_pixel_format(decoder, config["data"])
    if (fitting := -(-_usual_side(decoder, size) // SIZE_STEP) * SIZE_STEP) >= size:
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
