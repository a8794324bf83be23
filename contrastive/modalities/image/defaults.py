"""The layers of the recipe for images. They were chosen on validation images."""

import math
from collections.abc import Sequence
from typing import Any

from contrastive.modalities.image.pixel_format import as_size, height_width
from contrastive.recipe import BY_SIZE, TEACHER_LAYER, Facts, Layers, Recipe

# 512 channels in all, each with its mean and its centre's: 1,024 features.
SMALL_CNN = Recipe(
    channels=(48, 96, 144, 224),
    whiten=True,
    feature_layers=4,
    grid=1,
    centre=True,
    pool_for_projector=True,
    average_flips="auto",
    adamw_lr=6e-3,
)
# SimCLR as its authors publish it for CIFAR-10 (Chen et al. 2020), in a shorter run.
ON_A_GPU = Recipe(
    encoder="resnet18",
    augment="cifar",
    optimizer="lars",
    epochs=200,
    lars_lr=1.0,
    temperature=0.5,
    zero_init_residual=True,
    projector_hidden=(512,),
    projector_width=128,
)
BATCH, FEWEST_STEPS, MANY_IMAGES = 128, 50, 5_000
PIXELS_AN_EPOCH, FEWEST_EPOCHS, MOST_EPOCHS, TIMES_TAUGHT = 80, 10, 50, 3
VIEW_SIDE, LEAST_SHRINK = 24, 3 / 8
ZOOM = 1.25  # a small image that is enlarged has more positions to pool


def image_layers(facts: Facts) -> Layers:
    """Those above the kind's own, lowest first."""
    layers = {"pretrained on images": Recipe(epochs=10)} if facts.pretrained else {}
    if facts.teacher:  # which saw each image in its own colours
        layers[TEACHER_LAYER] = Recipe(mild_jitter=0.3, mild_grayscale=0.0)
    is_from_scratch = not (facts.pretrained or facts.fine_tuning)
    if is_from_scratch and not facts.has_encoder and facts.device != "cpu":
        return {"images on a GPU": ON_A_GPU} | layers
    if facts.encoder == "plain_cnn":
        layers["plain_cnn"] = Recipe(adamw_lr=SMALL_CNN.adamw_lr)
    if facts.encoder == "small_cnn" or not facts.has_encoder:
        layers["small_cnn"] = SMALL_CNN
        if is_from_scratch:
            layers["small_cnn from scratch"] = from_scratch(
                facts.items, facts.image_size, facts.teacher
            )
    return layers


def from_scratch(
    images: int | None, size: int | Sequence[int] | None, taught: bool = False
) -> Recipe:
    """Many cheap steps on small views, for so many images that are encoded at this size.

    A larger image gets tighter crops, so that its views keep their detail, and more epochs, since
    a view shows less of it. Above MANY_IMAGES a run grows with the square root of their number.
    A student sees one view of each image, and gains from a teacher for much longer.

    >>> [from_scratch(images, 40).epochs for images in (100, 5_000, 500_000)]
    [50, 20, 2]
    >>> from_scratch(5_000, 40, taught=True).epochs
    60
    >>> [(from_scratch(2_000, size).shrink * size) for size in (16, 40, 64, 128)]
    [16.0, 24.0, 24.0, 48.0]
    """
    sized: dict[str, Any] = dict.fromkeys(BY_SIZE, "auto")
    if size is not None:
        side = math.sqrt(math.prod(height_width(as_size(size))))
        shrink = sized["shrink"] = round(min(1.0, max(LEAST_SHRINK, VIEW_SIDE / side)), 3)
        areas = min(0.25, 0.7 * shrink**2), min(1.0, shrink / 0.6)
        sized["mild_crop"] = tuple(round(area, 2) for area in areas)
        if images:
            epochs = min(MOST_EPOCHS, max(FEWEST_EPOCHS, side**2 / PIXELS_AN_EPOCH))
            epochs *= min(1, math.sqrt(MANY_IMAGES / images)) * (TIMES_TAUGHT if taught else 1)
            sized["epochs"] = math.ceil(max(epochs, FEWEST_STEPS / max(1, images // BATCH)))
    return Recipe(optimizer="muon", muon_lr=0.04, batch_size=BATCH, photo_zoom=ZOOM, **sized)
