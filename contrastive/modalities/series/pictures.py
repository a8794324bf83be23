"""Small pictures of series, for reports."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

COLOURS = ("navy", "darkorange", "seagreen", "crimson", "purple", "teal")  # of the first channels
SMOOTHING = 3  # lines are drawn this many times as large, and then reduced
MOST_POINTS = 2_000


def line_pictures(arrays: Sequence[np.ndarray], size: int, frames: Sequence[np.ndarray]) -> Tensor:
    """uint8 (N, 3, size, size) of N arrays (C, T), each on the axes of its one of `frames`."""
    side, pictures = SMOOTHING * size, []
    for values, frame in zip(arrays, frames, strict=True):
        low, high = np.nanmin(frame), np.nanmax(frame)
        xs = side * (np.arange(values.shape[1]) + 0.5) / frame.shape[1]
        ys = side * (0.5 - 0.8 * (values - (low + high) / 2) / ((high - low) or 1))
        picture = Image.new("RGB", (side, side), "#f4f4f2")
        for colour, channel in zip(COLOURS, ys, strict=False):
            points = np.stack([xs, channel], axis=1)[np.isfinite(channel)]
            points = points[:: len(points) // MOST_POINTS + 1].ravel().tolist()
            if points:
                ImageDraw.Draw(picture).line(points + points[-2:], colour, SMOOTHING)
        pictures.append(np.asarray(picture.reduce(SMOOTHING)))
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
