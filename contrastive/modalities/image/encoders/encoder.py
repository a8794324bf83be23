"""A backbone together with the preprocessing that it expects."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.data.views import Augmented, View
from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.image.augment.geometry import Flip
from contrastive.modalities.image.augment.views import Pipeline, Views
from contrastive.modalities.image.defaults import SMALL_CNN
from contrastive.modalities.image.encoders.resizing import (
    CROP,
    Resizing,
    adapt_stem,
    centre_crop,
    patch_size,
)
from contrastive.modalities.image.encoders.small_cnn import (
    OPTIONS,
    SmallCNN,
    correct_pooling,
    layout_of,
)
from contrastive.modalities.image.pixel_format import (
    AUTO,
    FULL_RANGES,
    PixelFormat,
    Size,
    as_size,
    height_width,
    on_white,
    plain_size,
    scale_size,
    to_uint8,
    to_unit,
)
from contrastive.modalities.image.pixels import Cropped, Pixels, ReadyViews, from_loader, is_images
from contrastive.models.base import BaseEncoder
from contrastive.models.cpu_kernels import lay_out_attention
from contrastive.models.statistics import evaluating

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LARGE_BATCH, VALUES_IN_CACHE = 2**22, 2**19
PIXELS_IN_A_BATCH = {"cpu": 2**18, "accelerator": 2**23}


class Encoder(BaseEncoder):
    """An image encoder: it normalises images and returns a backbone's features.

    Args:
        backbone: normalised (N, C, H, W) -> (N, D). C is 3, or the length of a longer `mean`.
        image_size: the side of a square, or (height, width).
        architecture: plain values from which a built-in backbone is rebuilt; None for a user's own.
        pretrained: whether the weights are pretrained, which changes the defaults of `tune`.
    """

    kind = "image"
    views_class = Views
    saved_part = "backbone"
    _has_checked_inputs = False  # whether a batch from a user's own loader has been looked at
    awaits_views = False  # whether its first views have yet to tell if mirror images are alike
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        image_size: int | Sequence[int],
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        architecture: dict[str, Any] | None = None,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.architecture, self.pretrained = backbone, architecture, pretrained
        self.name = (architecture or {}).get("name") or (architecture or {}).get("family")
        self.image_size: Size = as_size(image_size)
        self.pixel_format = AUTO
        self._set_statistics(mean, std)
        if architecture is not None:  # a user's own backbone is left as it is
            lay_out_attention(backbone)

    @classmethod
    def from_description(cls, backbone: nn.Module, saved: Mapping[str, Any]) -> "Encoder":
        """Rebuild an encoder from its `description`. The caller then loads the weights."""
        encoder = cls(
            backbone, saved["image_size"], saved["mean"], saved["std"], saved["architecture"]
        )
        if encoder.bands != 3:
            adapt_stem(backbone, encoder.bands)
        encoder.pixel_format = PixelFormat.from_description(saved, encoder.bands)
        return encoder

    @property
    def bands(self) -> int:
        """How many channels the backbone takes. A grey picture fills three."""
        return bands_of(self._statistics["mean"])

    @property
    def resizing(self) -> Resizing:
        """How a picture is brought to `image_size`."""
        return Resizing(**(self.architecture or {}).get("resizing", {}))

    def adapt(self, pixel_format: PixelFormat) -> None:
        """Take on a data set's bands and intensity range. Call it before making an optimiser."""
        if (bands := pixel_format.bands or self.bands) != self.bands:
            adapt_stem(self.backbone, bands)
            mean, std = ((values * bands)[:bands] for values in self._statistics.values())
            self._set_statistics(mean, std, self.mean.device)
        self.pixel_format = replace(pixel_format, bands=bands)

    def forward(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """(N, C, H, W), or a list of (C, H, W) of any sizes -> (N, D).

        Images are uint8 or, if the encoder has an intensity range, the values that the files hold.
        """
        batches = [images] if isinstance(images, Tensor) else [image[None] for image in images]
        if not batches:
            raise UserError("The list of images is empty. Pass at least one.")
        size, how = self.image_size, self.resizing
        crops = [centre_crop(self._pixels(batch), size, how=how) for batch in batches]
        return self.encode_pixels(
            torch.cat([crop.expand(-1, self.bands, -1, -1) for crop in crops])
        )

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 (N, C, H, W) from a `Decoder` or `Pixels`, in their range and size -> (N, D)."""
        return self.features(pixels.to(self.mean) / 255)

    def features(self, views: Tensor) -> Tensor:
        """(N, 1 or C, H, W) in [0, 1] -> (N, D)."""
        if views.shape[1] not in (1, self.bands):
            raise UserError(
                f"The encoder takes {self.bands} bands, and the images have {views.shape[1]}. "
                f"Before training, call encoder.adapt(PixelFormat(bands={views.shape[1]}))."
            )
        if views.is_cpu and views.numel() > LARGE_BATCH and not views.requires_grad:
            return self.backbone(self._normalised_in_parts(views))
        normalised = (views - self.mean).div_(self.std).expand(-1, self.bands, -1, -1)
        with correct_pooling(views):
            return self.backbone(normalised.contiguous(memory_format=torch.channels_last))

    def blank(self, count: int, size: Size | None = None) -> Tensor:
        """Black views (count, C, H, W), with which to try `features`."""
        return self.mean.new_zeros(count, self.bands, *height_width(size or self.image_size))

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        if isinstance(items, ReadyViews):
            return self.features(self.ready_views(items)[0](slice(None)))
        if isinstance(items, Cropped):
            return self.encode_pixels(items.pixels)
        if items.pixels.is_floating_point():
            items = replace(items, pixels=(255 * items.pixels).round().clamp(0, 255).byte())
        return self.encode_pixels(
            centre_crops(items, pipeline.size if pipeline else self.image_size, self.resizing)
        )

    def inputs_of(self, items: Any, device: torch.device) -> Any:
        if isinstance(items, ReadyViews):
            return Augmented(self.ready_views(items))
        if self.resizing.squash:  # its crops are of the picture as it looks when squashed
            height, width = height_width(self.image_size)
            items = replace(items, aspect=torch.full_like(items.aspect, width / height))
        return items if items.pixels.device == device else items.to(device)

    def ready_views(self, batch: ReadyViews) -> list[View]:
        """A user's own views in [0, 1]. Normalised ones reach the backbone as they came."""

        def rows_of(view: Tensor, rows: slice) -> Tensor:
            images = view[rows].to(self.mean) / (1 if view.is_floating_point() else 255)
            return torch.where(batch.is_normalised, images * self.std + self.mean, images)

        return [partial(rows_of, view) for view in batch.views]

    def items_at_once(self) -> int:
        budget = PIXELS_IN_A_BATCH["cpu" if self.mean.is_cpu else "accelerator"]
        return max(4, min(1024, budget // math.prod(height_width(self.image_size))))

    @property
    def half_of(self) -> str | None:
        model = getattr(self.backbone, "model", None)
        is_half = huggingface.has_two_towers(model) and self.backbone.pooling == "auto"
        return self.name if is_half and self.pretrained else None

    def last_linear(self) -> nn.Linear | None:
        return huggingface.last_linear(self.backbone.model, self.kind) if self.half_of else None

    def adapt_to(self, column: Any) -> None:
        self.adapt(column.decoder.pixel_format)

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        self.adapt(PixelFormat.from_description(saved, bands_of(saved["mean"])))

    def keep_defaults(self, saved: Mapping[str, Any]) -> bool:
        architecture = saved.get("architecture") or {}
        if not (self.architecture and self.name == architecture.get("family") == "small_cnn"):
            return False
        self.awaits_views = False
        now, then, default = map(layout_of, (self.architecture, architecture, vars(SMALL_CNN)))
        if now == then or any(now[key] not in (then[key], default[key]) for key in now):
            return False
        self.backbone, self.architecture = SmallCNN(**then).to(self.mean.device), dict(architecture)
        adapt_stem(self.backbone, self.bands)
        self.tune(self.freeze, self.lr_scale)
        return True

    def is_item(self, part: Any) -> bool:
        return is_images(part)  # a view

    def from_loader(self, items: Any) -> Pixels:
        pixels, self._has_checked_inputs = from_loader(items, self._has_checked_inputs), True
        return pixels

    def views_settings(self) -> dict[str, Any]:
        return {"size": self.image_size}

    def pipeline(self, views: Any, first: BaseEncoder, side: int) -> Pipeline:
        size = self.image_size
        if not isinstance(views, Views):
            return Pipeline({}, size)
        pipeline = views.pipelines[side % views.full]
        if isinstance(first, Encoder) and first.image_size != size:  # the views are of its size
            pipeline = copy.copy(pipeline)
            sides = zip(*map(height_width, (pipeline.size, size, first.image_size)), strict=True)
            pipeline.size = as_size(
                [max(1, round(view * full / other)) for view, full, other in sides]
            )
        return pipeline

    def summary(self) -> dict[str, Any] | None:
        return self.description() if self.name else None

    def fit_views(self, views: Any) -> None:
        """Agree with `Views` on who flips, and round their sizes to a ViT's whole patches."""
        pipelines = views.pipelines if isinstance(views, Views) else []
        architecture = self.architecture or {}
        if self.awaits_views and not any(pipeline.given_flip.p for pipeline in pipelines):
            assert isinstance(self.backbone, SmallCNN)
            self.backbone.average_flips = False
            del architecture["average_flips"]
        self.awaits_views = False
        for pipeline in pipelines:
            is_averaged = architecture.get("average_flips") == "auto"
            pipeline.flip = Flip(0) if is_averaged else pipeline.given_flip
        for pipeline in getattr(views, "derived", ()):
            if (whole := scale_size(pipeline.size, 1, patch_size(self.backbone))) != pipeline.size:
                try:
                    self.width_for([pipeline])
                except UserError:
                    pipeline.size = whole

    def width_for(self, pipelines: Sequence[Any]) -> int:
        widths = set()
        for size in {pipeline.size for pipeline in pipelines}:
            try:
                with torch.no_grad(), evaluating(self):
                    widths.add(self.features(self.blank(2, size)).shape[1:])
            except (RuntimeError, AssertionError, ValueError) as error:
                raise UserError(
                    f"The encoder fails on {size} px views ({str(error).partition(chr(10))[0]}). "
                    "Change data.image_size or augment.small_size, or choose another encoder."
                ) from error
        if len(widths) > 1 or len(shape := widths.pop()) != 1:
            raise UserError(
                "A backbone must map (N, 3, H, W) to (N, D), with the same D at every image size. "
                "Pool and flatten its output."
            )
        return shape[0]

    def projector_input(self) -> Any:
        return self.backbone.projector_input() if isinstance(self.backbone, SmallCNN) else None

    @property
    def family(self) -> str:
        described = self.architecture or {}
        is_plain = described.get("family") == "small_cnn" and described.keys().isdisjoint(OPTIONS)
        return "plain_cnn" if is_plain else str(described.get("family", ""))

    def example(self) -> Tensor:
        return self.blank(1)

    def pretrained_lr_scale(self) -> float:
        """Lower for networks without BatchNorm, such as transformers, which forget more easily."""
        norms = (nn.BatchNorm2d, nn.SyncBatchNorm)
        return 0.2 if any(isinstance(layer, norms) for layer in self.modules()) else 0.02

    def description(self) -> dict[str, Any]:
        """Everything needed to rebuild the encoder except its weights, as plain values."""
        shape = {"architecture": self.architecture, "image_size": plain_size(self.image_size)}
        return shape | self._statistics | self.pixel_format.description()

    def _normalised_in_parts(self, views: Tensor) -> Tensor:
        """The same values, channels last, without a temporary copy of the whole batch."""
        count, _, height, width = views.shape
        dtype = torch.result_type(views, self.mean)
        result = torch.empty(count, height, width, self.bands, dtype=dtype).permute(0, 3, 1, 2)
        step = max(1, VALUES_IN_CACHE // views[0].numel())
        for part, target in zip(views.split(step), result.split(step), strict=True):
            centred = (part - self.mean).expand_as(target)
            for band, std in enumerate(self.std.expand(self.bands, 1, 1)):
                torch.div(centred[:, band], std, out=target[:, band])
        return result

    def _set_statistics(
        self, mean: Sequence[float], std: Sequence[float], device: torch.device | None = None
    ) -> None:
        self._statistics = {"mean": [float(x) for x in mean], "std": [float(x) for x in std]}
        for name, values in self._statistics.items():
            buffer = torch.tensor(values, device=device).view(-1, 1, 1)
            self.register_buffer(name, buffer, persistent=False)

    def _pixels(self, values: Tensor) -> Tensor:
        """A file's values (N, C, H, W) as the uint8 pixels that training made of them."""
        form, is_8_bit = self.pixel_format, values.dtype == torch.uint8
        has_range = not isinstance(form.range, str)
        if values.ndim != 4 or not (is_8_bit or has_range):
            raise self._refusal(values)
        has_all_bands = isinstance(form.channels, str) or values.shape[1] > max(form.channels)
        pixels = form.select(values) if has_all_bands else values
        may_have_alpha = form.channels == "rgb" or (form.channels == "auto" and not is_8_bit)
        if may_have_alpha and self.bands == 3 and pixels.shape[1] in (2, 4):
            opaque = 1 if values.is_floating_point() else torch.iinfo(values.dtype).max
            return to_uint8(
                on_white(form.scale(pixels[:, :-1]), to_unit(pixels[:, -1:], (0, opaque)))
            )
        if pixels.shape[1] not in ((1, 3) if self.bands == 3 else (self.bands,)):
            raise self._refusal(values)
        if not is_8_bit or form.scale_8_bit:
            return to_uint8(form.scale(pixels))
        if has_range and form.range not in FULL_RANGES:
            warnings.warn(
                f"This encoder has the intensity range {form.description()['range']}, and assumes "
                "that uint8 images are already scaled to it. To have it scale them, pass the "
                "files' own values: read_image(path, raw=True).",
                stacklevel=2,
            )
        return pixels

    def _refusal(self, values: Tensor) -> UserError:
        kind = "uint8 images" if isinstance(self.pixel_format.range, str) else "images"
        return UserError(
            f"The encoder takes {kind}, (N, {self.bands}, H, W) or a list of ({self.bands}, H, W), "
            f"and normalises them itself, but got {values.dtype} of shape {tuple(values.shape)}."
        )


def bands_of(mean: Sequence[float]) -> int:
    return len(mean) if len(mean) > 1 else 3


def centre_crops(batch: Pixels, size: Size, how: Resizing = CROP) -> Tensor:
    """The middle of each picture in its true proportions, uint8 (N, C, H, W) of `size`."""
    aspects = batch.aspect.tolist()
    if len(set(aspects)) == 1:
        return centre_crop(batch.pixels, size, aspects[0], how)
    pairs = zip(batch.pixels, aspects, strict=True)
    return torch.cat([centre_crop(image[None], size, aspect, how) for image, aspect in pairs])
