"""Hugging Face image models as backbones."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.image.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder
from contrastive.models.cpu_kernels import cpu_kernels
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File

POOLINGS = ("auto", "cls", "mean", "cls_mean")


class VisionModel(nn.Module):
    """Normalised (N, 3, H, W) -> (N, D)."""

    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise UserError(f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}.")
        self.model, self.pooling = model, pooling
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder would hide most patches
            model.config.mask_ratio = 0.0
        # These models take another size than they were trained on only if asked.
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> Tensor:
        with cpu_kernels(self, images):
            return self._pooled(images)

    def _pooled(self, images: Tensor) -> Tensor:
        if huggingface.has_two_towers(self.model):
            if self.pooling == "auto":
                return huggingface.pooled(self.model.get_image_features(images, **self.options))
            output = self.model.vision_model(images, **self.options)
        else:
            output = self.model(images, **self.options)
        if self.pooling == "auto" and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        tokens = output.last_hidden_state
        if tokens.ndim == 4:  # a convolutional map has no class token
            return tokens.mean((2, 3))
        first_patch = 1 + getattr(self.model.config, "num_register_tokens", 0)
        cls, mean = tokens[:, 0], tokens[:, first_patch:].mean(1)
        return {"mean": mean, "cls_mean": torch.cat([cls, mean], 1)}.get(self.pooling, cls)


def from_transformers(
    image_size: int | Sequence[int],
    name: File,
    pretrained: bool = True,
    pooling: str = "auto",
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
) -> Encoder:
    """A Hugging Face image model, by name or folder, with its own normalisation.

    Args:
        pooling: "auto" is the model's own pooled output (for CLIP, with its projection), or else
            its class token. "cls" is the class token, "mean" the mean patch, "cls_mean" both.
        weights: a state dict to use in place of the model's own.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """
    name = huggingface.locate(name)
    with huggingface.fetching(name):
        model = huggingface.load_model(name, "image", pretrained, weights)
        mean, std = _normalisation(name)
    config = huggingface.describe_model(model)
    architecture = {"family": "transformers", "name": name, "pooling": pooling, "config": config}
    backbone, pretrained = VisionModel(model, pooling), pretrained or weights is not None
    encoder = Encoder(backbone, image_size, mean, std, architecture, pretrained)
    return encoder.tune(freeze, lr_scale)


def rebuild_vision(image_size: Any, config: dict[str, Any], pooling: str) -> Encoder:
    """A recorded architecture, with new weights."""
    return Encoder(VisionModel(huggingface.rebuild_model(config, "image"), pooling), image_size)


def _normalisation(name: str) -> tuple[list[float], list[float]]:
    """The mean and std of the model's image processor, for pixels from 0 to 1."""
    settings = huggingface.read_json(name, "preprocessor_config.json")
    if settings is None:
        processor = huggingface.read_json(name, "processor_config.json") or {}
        settings = processor.get("image_processor", {})
    mean, std = settings.get("image_mean", IMAGENET_MEAN), settings.get("image_std", IMAGENET_STD)
    if not settings.get("do_normalize", True):
        mean, std = 0.0, 1.0
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", 1) else 1)
    means, stds = (torch.tensor(x, dtype=torch.float64).expand(3) / scale for x in (mean, std))
    return means.tolist(), stds.tolist()
