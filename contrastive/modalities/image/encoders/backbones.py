"""The built-in encoders. Each keeps its backbone's own key names, and records its architecture.

All take `weights`, a file with a state dict to start from, and the `freeze` and `lr_scale` of
`BaseEncoder.tune`. Published models take its `lora` too.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn

from contrastive.errors import UserError, import_extra
from contrastive.modalities.image.defaults import SMALL_CNN
from contrastive.modalities.image.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder
from contrastive.modalities.image.encoders.published import of_timm, rebuild_vision
from contrastive.modalities.image.encoders.resizing import (
    adapt_stem,
    first_convolution,
    load_weights,
)
from contrastive.modalities.image.encoders.small_cnn import LAYOUT, SmallCNN, layout_of
from contrastive.modalities.image.pixel_format import PixelFormat, as_size, height_width, plain_size
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File
from contrastive.recipe import Auto

SMALL_STEM_BELOW = 64


def small_cnn(
    image_size: int | Sequence[int],
    channels: Sequence[int] = SMALL_CNN.channels,
    strides: Sequence[int] = SMALL_CNN.strides,
    grid: int = SMALL_CNN.grid,
    kernels: Sequence[int] | None = SMALL_CNN.kernels,
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    whiten: bool = SMALL_CNN.whiten,
    feature_layers: int = SMALL_CNN.feature_layers,
    pool_for_projector: bool = SMALL_CNN.pool_for_projector,
    average_flips: bool | Auto = SMALL_CNN.average_flips,
    centre: bool = SMALL_CNN.centre,
) -> Encoder:
    """An `Encoder` with a small convolutional backbone. `SmallCNN` describes the options."""
    options = whiten, feature_layers, pool_for_projector, average_flips, centre
    backbone = SmallCNN(channels, strides, grid, kernels, *options)
    settings = {
        "channels": list(channels),
        "strides": list(strides),
        "grid": grid,
        "kernels": kernels and list(kernels),
    }
    # Options that are not in use stay out, as in the descriptions of the releases before them.
    if whiten or feature_layers > 1 or pool_for_projector:
        settings |= {"whiten": whiten, "feature_layers": feature_layers}
        settings["pool_for_projector"] = pool_for_projector
    if average_flips:
        settings["average_flips"] = average_flips
    if centre:
        settings["centre"] = True
    encoder = Encoder(backbone, image_size, architecture={"family": "small_cnn", **settings})
    encoder.awaits_views = average_flips == "auto"
    return _started(encoder, weights, freeze, lr_scale)


def plain_cnn(image_size: int | Sequence[int], *layout: Any, **options: Any) -> Encoder:
    """`small_cnn` without its options: 512 features, from a 2 x 2 map of the last layer."""
    unset = {key: value for key, value in layout_of({}).items() if key not in LAYOUT[: len(layout)]}
    return small_cnn(image_size, *layout, **unset | options)


def from_torchvision(
    image_size: int | Sequence[int],
    name: str,
    pretrained: bool = False,
    stem: str = "auto",
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    lora: int | None = None,
    zero_init_residual: bool = False,
) -> Encoder:
    """An `Encoder` from one of torchvision's classifiers, without its last linear layer.

    Args:
        stem: for ResNets. "small" is a 3 x 3 convolution of stride 1 without max pooling. "auto"
            chooses that for images under 64 px, unless the weights are pretrained or a file's.
        zero_init_residual: for ResNets: each block's last BatchNorm starts with a scale of 0.
    """
    from torchvision import models

    if name not in models.list_models(module=models):
        raise UserError(
            f"torchvision has no classifier {name!r}. Set encoder.name to one such as resnet34, "
            "convnext_tiny or vit_b_16; torchvision.models.list_models() names them all."
        )
    height, width = height_width(as_size(image_size))
    pretrained = pretrained and weights is None  # nothing is fetched only to be replaced
    if stem == "auto":
        is_resnet = name.startswith(("resnet", "resnext", "wide_resnet"))
        is_new = is_resnet and not pretrained and weights is None
        stem = "small" if min(height, width) < SMALL_STEM_BELOW and is_new else "standard"
    if stem not in ("standard", "small"):
        raise UserError(f"encoder.stem must be auto, standard or small, not {stem!r}.")
    if stem == "small" and pretrained:
        raise UserError("Pretrained weights need encoder.stem=standard.")

    if name.startswith("vit_") and height != width:
        raise UserError(f"torchvision's {name} takes only square images. Use one of timm's ViTs.")

    published = models.get_model_weights(name)["DEFAULT"] if pretrained else None
    options: dict[str, Any] = {"image_size": height} if name.startswith("vit_") else {}
    if zero_init_residual and "res" in name:  # ResNets, ResNeXts and wide ResNets
        options["zero_init_residual"] = True
    has_side_outputs = name in ("googlenet", "inception_v3")
    if has_side_outputs:
        options["init_weights"] = not pretrained
    with _fetching(name):
        model = models.get_model(name, weights=published, **options)
    mean, std = IMAGENET_MEAN, IMAGENET_STD
    if published is not None:
        mean, std = published.transforms().mean, published.transforms().std
    if has_side_outputs:
        if model.transform_input:  # it only swaps one normalisation for another
            mean = std = (0.5, 0.5, 0.5)
        model.transform_input = model.aux_logits = False
        model.aux1 = model.aux2 = model.AuxLogits = None

    linears = [key for key, module in model.named_modules() if isinstance(module, nn.Linear)]
    if not linears:
        raise UserError(f"{name} has no linear classifier to remove. Choose another encoder.name.")
    model.set_submodule(linears[-1], nn.Identity())
    if stem == "small":
        if not isinstance(model, models.ResNet):
            raise UserError(
                f"Only ResNets have a small stem, not {name}. Use encoder.stem=standard."
            )
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    architecture = {"family": "torchvision", "name": name, "stem": stem}
    encoder = Encoder(model, image_size, mean, std, architecture, pretrained)
    return _started(encoder, weights, freeze, lr_scale, lora)


def from_timm(
    image_size: int | Sequence[int] | str,
    name: str,
    pretrained: bool = False,
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    resize: str = "auto",
    lora: int | None = None,
    patch_size: int | None = None,
    **options: object,
) -> Encoder:
    """One of timm's models, with pooled features and its own preprocessing.

    Args:
        image_size: "auto" is the model's own.
        resize: "auto" is the model's own way, unless its weights are random. Otherwise, as with
            "crop", it is a bilinear centre crop.
        patch_size, options: passed on to the model's own constructor, such as `drop_path_rate`.
    """
    timm = import_extra("timm", "timm")
    # A name with a colon would have timm fetch a configuration from elsewhere.
    if not isinstance(name, str) or ":" in name or not timm.is_model(name):
        raise UserError(
            f"timm has no model {name!r}. Set encoder.name to one such as resnet18.a1_in1k; "
            "timm.list_models() names them all."
        )
    options |= {} if patch_size is None else {"patch_size": patch_size}
    # A saved file holds the options, and those of timm's loader could make it open other files.
    if loading := [key for key in options if re.search("pretrained|checkpoint_path|_dir$", key)]:
        raise UserError(f"encoder.{loading[0]} is not passed on to timm. Use encoder.weights.")
    create = partial(timm.create_model, name, num_classes=0, **options)
    is_new, pretrained = not pretrained and weights is None, pretrained and weights is None
    with _fetching(name):
        published = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    processor = of_timm(published.to_dict())
    image_size = processor.size_for(image_size, name)
    resizing = processor.described(
        image_size, "crop" if is_new and resize == "auto" else resize, name
    )
    with _fetching(name):
        # Only transformers take a size, and only some of them can vary it for multi-crop.
        for sizing in (
            {"img_size": image_size, "dynamic_img_size": True},
            {"img_size": image_size},
        ):
            try:
                model = create(pretrained=pretrained, **sizing)
                break
            except TypeError:
                continue
        else:
            model = create(pretrained=pretrained)
    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    architecture: dict[str, Any] = {
        "family": "timm",
        "name": name,
        "built_for": plain_size(image_size),
    }
    architecture |= resizing | ({"options": options} if options else {})
    encoder = Encoder(model, image_size, mean, std, architecture, pretrained)
    return _started(encoder, weights, freeze, lr_scale, lora)


def _rebuild_timm(size: int, name: str, options: Mapping[str, Any] | None = None) -> Encoder:
    return from_timm(size, name, pretrained=False, weights=None, **options or {})


# All that a saved file can ask for. It names a family and these settings, never code.
FAMILIES: dict[str, tuple[Callable[..., Encoder], tuple[str, ...]]] = {
    "small_cnn": (plain_cnn, LAYOUT),
    "torchvision": (from_torchvision, ("name", "stem")),
    "timm": (_rebuild_timm, ("name", "options")),
    "transformers": (rebuild_vision, ("config", "pooling", "prefix_tokens", "bgr")),
}


def rebuild(architecture: dict[str, Any], image_size: int | Sequence[int]) -> Encoder:
    """A recorded architecture, with new weights."""
    factory, settings = FAMILIES[architecture["family"]]
    size = architecture.get("built_for", image_size)  # it fixes a transformer's position table
    given = {key: value for key, value in architecture.items() if key in settings}
    return factory(size, **given)


def _started(
    encoder: Encoder,
    weights: File | None,
    freeze: Freeze,
    lr_scale: float | str,
    lora: int | None = None,
) -> Encoder:
    if weights is not None:
        load_weights(encoder.backbone, weights)
        encoder.pretrained = True
        if (stem := first_convolution(encoder.backbone)) and stem.in_channels == 1:
            adapt_stem(encoder.backbone, 3)  # grey pictures come as three equal bands
        elif stem and stem.in_channels != 3:
            encoder.adapt(PixelFormat(bands=stem.in_channels))
    return encoder.tune(freeze, lr_scale, lora)


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each hub client has errors of its own
        raise UserError(
            f"Could not build {name}: {str(error).strip().partition(chr(10))[0]} Check "
            "encoder.name and data.image_size and, for pretrained weights, the network connection."
        ) from error
