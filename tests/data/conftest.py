import zlib

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def make_images(tmp_path):
    """Write a different small picture under each name, and return their folder."""

    def make(*names, size=(8, 8), mode="RGB"):
        root = tmp_path / "images"
        for name in names:
            noise = np.random.default_rng(zlib.crc32(ascii(name).encode()))
            pixels = noise.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).convert(mode).save(root / name)
        return root

    return make
