"""Published image models: their own preprocessing, and Hugging Face ones as backbones."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface
from contrastive.modalities.image.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder
from contrastive.modalities.image.encoders.resizing import CROP, FILTERS, Resizing, centre_crop
from contrastive.modalities.image.pixel_format import Size, as_size, height_width
from contrastive.models.cpu_kernels import cpu_kernels
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File

LEVELS_APART = 1.0  # on average, between the processor's pixels and ours, for rounding
POOLINGS = ("auto", "cls", "mean", "cls_mean")
PREFIXES = ("cls_token", "class_embedding", "distillation_token")  # parameters, one token each


@dataclass(frozen=True)
class Preprocessing:
    """`mean` and `std` are for RGB pixels from 0 to 1. With `bgr`, the bands are then reversed.

    `unsupported` names a setting of the resizing that cannot be honoured.
    """

    size: Size | None = None
    resizing: Resizing = CROP
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    bgr: bool = False
    unsupported: str | None = None

    def size_for(self, image_size: Any, name: str) -> Size:
        """The size that was asked for, where "auto" is the model's own."""
        if image_size == "auto" and self.size is None:
            raise UserError(f"{name} has no size of its own. Set image_size to a number.")
        return as_size(self.size if image_size == "auto" else image_size)

    def described(self, size: Size, resize: str, name: str) -> dict[str, Any]:
        """What an encoder's `architecture` records of the resizing to `size`."""
        if resize not in ("auto", "crop"):
            raise UserError(f"resize must be auto or crop, not {resize!r}.")
        if resize == "auto" and self.unsupported:
            raise UserError(
                f"{name} resizes its images with {self.unsupported}, which is not supported. "
                "To use a plain centre crop instead, set resize=crop."
            )
        # A margin is part of how the model was tested at its own size, and of no other.
        usual = self.resizing if size == self.size else replace(self.resizing, zoom=1.0)
        return {} if resize == "crop" or usual == CROP else {"resizing": asdict(usual)}


def of_timm(config: dict[str, Any]) -> Preprocessing:
    """From a model's `pretrained_cfg`, as `timm.data.create_transform` reads it."""
    size, mode = as_size(config["input_size"][1:]), config.get("crop_mode") or "center"
    side = min(height_width(size))
    zoom = int(side / (config.get("crop_pct") or 0.875)) / side
    resizing = Resizing(mode == "squash", zoom, config.get("interpolation") or "bicubic")
    known = mode in ("center", "squash") and zoom >= 1 and resizing.filter in FILTERS
    settings = (f"{key}={config.get(key)}" for key in ("crop_mode", "crop_pct", "interpolation"))
    unsupported = None if known else ", ".join(settings)
    return Preprocessing(size, resizing, config["mean"], config["std"], unsupported=unsupported)


def of_transformers(name: str, config: Any) -> Preprocessing:
    """From the model's image processor, whose pixels are then compared with ours."""
    is_timm = config.model_type == "timm_wrapper"
    if not is_timm and not _has_processor(name):
        return Preprocessing()
    library = huggingface.library()
    processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    given = of_timm(processor.data_config) if is_timm else _geometry(processor)
    given = replace(given, **_colours(processor))
    if given.size and not given.unsupported and not _agree(given, processor):
        return replace(given, unsupported=f"the rules of {type(processor).__name__}")
    return given


def own_size(settings: Mapping[str, Any]) -> Size | None:
    """That of the published model which an encoder's settings name, if it has one."""
    factory, name = str(settings.get("_target_")).rpartition(".")[2], str(settings.get("name"))
    with suppress(UserError):  # it is told when the model is built
        if factory in ("transformers_encoder", "from_transformers"):
            with huggingface.fetching(name := huggingface.locate(name)):
                return of_transformers(name, huggingface.read_config(name)).size
        if factory == "from_timm" and ":" not in name:
            with suppress(RuntimeError):  # for an unknown tag
                config = import_extra("timm", "timm").get_pretrained_cfg(name)
                return config and of_timm(config.to_dict()).size
    return None


def save_processor(encoder: Encoder, folder: Path) -> None:
    """Write the image processor that gives the encoder's own pixels."""
    model: Any = encoder.backbone.model
    size, how, described = encoder.image_size, encoder.resizing, encoder.description()
    if size != model.config.vision_config.image_size or not encoder.pixel_format.is_ordinary:
        raise UserError(
            "transformers would read images at another size, or with other bands or intensities, "
            "than this run did. Export each tower by itself, with tower=query and tower=key."
        )
    side, library = how.covered(size)[0], huggingface.library()
    processor = library.SiglipImageProcessor if how.squash else library.CLIPImageProcessor
    processor(
        size={"height": side, "width": side} if how.squash else {"shortest_edge": side},
        do_center_crop=not how.squash or side != size,
        crop_size={"height": size, "width": size},
        resample=Image.Resampling[how.filter.upper()],
        image_mean=described["mean"],
        image_std=described["std"],
    ).save_pretrained(folder)


def _has_processor(name: str) -> bool:
    settings = huggingface.read_json(name, file := "preprocessor_config.json")
    if settings is None:
        whole = huggingface.read_json(name, file := "processor_config.json") or {}
        settings = whole.get("image_processor")
    huggingface.refuse_own_code(name, settings or {}, file)
    return settings is not None


def _geometry(processor: Any) -> Preprocessing:
    if not getattr(processor, "do_resize", False):
        return Preprocessing()
    kind, given = type(processor).__name__, processor.size
    shortest, squash = given.get("shortest_edge"), given.get("height") is not None
    if not shortest and not squash:
        return Preprocessing(unsupported=f"size={given}")
    size = resized = as_size([given["height"], given["width"]] if squash else shortest)
    kept = 224 / 256 if kind.startswith("Levit") else getattr(processor, "crop_pct", None) or 1
    if kind.startswith("ConvNext") and shortest >= 384:
        squash, kept = True, 1
    if getattr(processor, "do_center_crop", False):
        size = as_size([processor.crop_size["height"], processor.crop_size["width"]])
    zoom = int(min(height_width(resized)) / kept) / min(height_width(size))
    resample = Image.Resampling(processor.resample).name.lower()
    if resample not in FILTERS or zoom < 1:
        return Preprocessing(size, unsupported=f"resample={resample} and size={given}")
    return Preprocessing(size, Resizing(squash, zoom, resample, rounds_down=True))


def _colours(processor: Any) -> dict[str, Any]:
    """Measured on plain pictures, since each processor has its own settings for them."""
    black, white, red = (
        _processed(processor, Image.new("RGB", (32, 32), colour)).flatten(1).median(1).values
        for colour in ("black", "white", "red")
    )
    if bgr := bool(red[0] == black[0]):
        black, white = black.flip(0), white.flip(0)
    std = 1 / (white - black).double()
    means, stds = (tuple(float(f"{x:.6g}") for x in values) for values in (-black * std, std))
    return {"mean": means, "std": stds, "bgr": bgr}


def _agree(measured: Preprocessing, processor: Any) -> bool:
    """Whether a wide picture of waves comes out the same."""
    assert measured.size is not None
    side = max(height_width(measured.size))
    y, x = np.mgrid[: 3 * side // 2, : 2 * side] / side
    picture = (127.5 + 100 * np.sin(np.stack([5 * x, 7 * y, 3 * (x + y)], 2))).astype(np.uint8)
    theirs = _processed(processor, Image.fromarray(picture))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (measured.mean, measured.std))
    theirs = 255 * ((theirs.flip(0) if measured.bgr else theirs) * std + mean)
    pixels = torch.from_numpy(picture).permute(2, 0, 1)
    ours = centre_crop(pixels[None], measured.size, how=measured.resizing)[0]
    return ours.shape == theirs.shape and bool((ours - theirs).abs().mean() < LEVELS_APART)


def _processed(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


class VisionModel(nn.Module):
    """Normalised (N, 3, H, W) -> (N, D).

    Args:
        prefix_tokens: how many come before the patches. By default, a class token and registers.
        bgr: whether the model takes the colours in reverse order.
    """

    def __init__(
        self, model: Any, pooling: str, prefix_tokens: int | None = None, bgr: bool = False
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise UserError(f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}.")
        if prefix_tokens is None:
            prefix_tokens = 1 + getattr(model.config, "num_register_tokens", 0)
        self.model, self.pooling, self.prefix_tokens, self.bgr = model, pooling, prefix_tokens, bgr
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder would hide most patches
            model.config.mask_ratio = 0.0
        # These models take another size than they were trained on only if asked.
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.register_load_state_dict_pre_hook(huggingface.rename_old_keys)

    def forward(self, images: Tensor) -> Tensor:
        with cpu_kernels(self, images):
            return self._pooled(images.flip(1) if self.bgr and images.shape[1] == 3 else images)

    def _pooled(self, images: Tensor) -> Tensor:
        if huggingface.has_two_towers(self.model):
            if self.pooling == "auto":
                return self.model.get_image_features(images, **self.options).pooler_output
            output = self.model.vision_model(images, **self.options)
        else:
            output = self.model(images, **self.options)
        tokens, pooled = output.last_hidden_state, output.get("pooler_output")
        if self.pooling == "auto" and pooled is not None:
            return pooled.flatten(1)
        if tokens.ndim == 4:  # a convolutional map has no class token
            return tokens.mean((2, 3))
        cls, mean = tokens[:, 0], tokens[:, self.prefix_tokens :].mean(1)
        if not self.prefix_tokens:  # the first token is only the top left patch
            cls = mean if pooled is None else pooled.flatten(1)
        return {"mean": mean, "cls_mean": torch.cat([cls, mean], 1)}.get(self.pooling, cls)


def from_transformers(
    image_size: int | Sequence[int] | str,
    name: File,
    pretrained: bool = True,
    pooling: str = "auto",
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    resize: str = "auto",
    lora: int | None = None,
) -> Encoder:
    """A Hugging Face image model, by name or folder, with its own preprocessing.

    Args:
        image_size: "auto" is the model's own.
        pooling: "auto" is the model's own pooled output (for CLIP, with its projection), or else
            its class token. "cls" is the class token, "mean" the mean patch, "cls_mean" both.
            In a model without a class token, its pooled output or the mean takes that place.
        weights: a state dict to use in place of the model's own.
        freeze, lr_scale, lora: see `BaseEncoder.tune`.
        resize: "auto" is the model's own way, and "crop" a bilinear centre crop.
    """
    name = huggingface.locate(name)
    with huggingface.fetching(name):
        model = huggingface.load_model(name, "image", pretrained, weights)
        processor = of_transformers(name, model.config)
    size = processor.size_for(image_size, name)
    layout: dict[str, Any] = {"prefix_tokens": _prefix_tokens(model), "bgr": processor.bgr}
    if getattr(getattr(model, "timm_model", None), "output_fmt", None) == "NHWC":
        pooling = "auto"  # the mean of its map, which has the channels last
    config = huggingface.describe_model(model)
    architecture = {"family": "transformers", "name": name, "pooling": pooling, "config": config}
    architecture |= layout | processor.described(size, resize, name)
    backbone, pretrained = VisionModel(model, pooling, **layout), pretrained or weights is not None
    encoder = Encoder(backbone, size, processor.mean, processor.std, architecture, pretrained)
    return encoder.tune(freeze, lr_scale, lora)


def rebuild_vision(image_size: Any, config: dict[str, Any], pooling: str, **layout: Any) -> Encoder:
    """A recorded architecture, with new weights."""
    model = huggingface.rebuild_model(config, "image")
    return Encoder(VisionModel(model, pooling, **layout), image_size)


def _prefix_tokens(model: Any) -> int:
    """How many tokens come before the patches. The first of them is the class token."""
    if hasattr(model, "timm_model"):
        return getattr(model.timm_model, "num_prefix_tokens", 0)
    names = [name.rpartition(".")[2] for name, _ in model.named_parameters()]
    return sum(name in names for name in PREFIXES) + getattr(model.config, "num_register_tokens", 0)
