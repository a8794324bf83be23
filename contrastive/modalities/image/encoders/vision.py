"""Hugging Face image models as backbones."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.image.encoders import processors
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.models.cpu_kernels import cpu_kernels
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File

POOLINGS = ("auto", "cls", "mean", "cls_mean")
PREFIXES = ("cls_token", "class_embedding", "distillation_token")  # parameters, one token each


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
        tokens, own = output.last_hidden_state, output.get("pooler_output")
        if self.pooling == "auto" and own is not None:
            return own.flatten(1)
        if tokens.ndim == 4:  # a convolutional map has no class token
            return tokens.mean((2, 3))
        cls, mean = tokens[:, 0], tokens[:, self.prefix_tokens :].mean(1)
        if not self.prefix_tokens:  # the first token is only the top left patch
            cls = mean if own is None else own.flatten(1)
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
        own = processors.of_transformers(name, model.config)
    size = own.size_for(image_size, name)
    layout: dict[str, Any] = {"prefix_tokens": _prefix_tokens(model), "bgr": own.bgr}
    if getattr(getattr(model, "timm_model", None), "output_fmt", None) == "NHWC":
        pooling = "auto"  # the mean of its map, which has the channels last
    config = huggingface.describe_model(model)
    architecture = {"family": "transformers", "name": name, "pooling": pooling, "config": config}
    architecture |= layout | own.described(size, resize, name)
    backbone, pretrained = VisionModel(model, pooling, **layout), pretrained or weights is not None
    encoder = Encoder(backbone, size, own.mean, own.std, architecture, pretrained)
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
