"""Two SimCLR views of each image on one thread, against lightly and kornia.

python benchmarks/views.py

All three do crop, flip, colour jitter with hue, grayscale, blur and normalisation.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import DEVICE, print_table, race, write_photo
from PIL import Image
from torch import nn

from contrastive.cli.building.build import build
from contrastive.cli.config.configure import Configurator
from contrastive.data import Folder, load_data
from contrastive.encoders import Encoder
from contrastive.modalities.image.pixels import Pixels
from contrastive.runtime.allocator import tune_allocator

SMALL_IMAGES, PHOTOS = 256, 64


class Ours:
    def __init__(self, size: int) -> None:
        config = Configurator("train", []).job(["augment=simclr", f"data.image_size={size}"]).config
        self.views, self.generator = build(config.augment), torch.Generator()
        self.normalise = Encoder(nn.Identity(), size).to(DEVICE).features

    def __call__(self, batch: Pixels) -> list[torch.Tensor]:
        return list(map(self.normalise, self.views(batch.to(DEVICE), self.generator)))


def kornia_pipeline(size: int) -> nn.Module:
    from kornia import augmentation as k

    return nn.Sequential(
        k.RandomResizedCrop((size, size), cropping_mode="resample"),  # its batched mode
        k.RandomHorizontalFlip(),
        k.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
        k.RandomGrayscale(p=0.2),
        k.RandomGaussianBlur(3, (0.1, 2.0), p=0.5),  # SimCLR's kernel: a tenth of the side
        k.Normalize(torch.full([3], 0.45), torch.full([3], 0.225)),
    ).to(DEVICE)


def row(title: str, images: int, ours: float, *peers: float | None) -> list[str]:
    ratios = (f"{peer / ours:.1f}x" if peer else "not run" for peer in peers)
    return [title, f"{images / ours:,.0f}", *ratios]


def small_images() -> list[str]:
    from lightly.transforms import SimCLRTransform

    pixels = torch.randint(256, (SMALL_IMAGES, 3, 32, 32)).byte()
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
    ours, lightly, kornia = Ours(32), SimCLRTransform(32), kornia_pipeline(32)
    contenders = {
        "ours": lambda: ours(Pixels(pixels, torch.ones(SMALL_IMAGES))),
        "lightly": lambda: [lightly(picture) for picture in pictures],
        "kornia": lambda: [kornia(pixels.to(DEVICE) / 255) for _ in range(2)],
    }
    return row("32 px, already decoded", SMALL_IMAGES, *race(contenders, rounds=15).values())


def photos(folder: Path) -> list[list[str]]:
    from lightly.transforms import SimCLRTransform

    paths = [folder / f"{number}.jpg" for number in range(PHOTOS)]
    for number, path in enumerate(paths):
        write_photo(path, 500, 375, number)
    files, cached = (
        load_data(Folder(str(folder)), image_size=224, cache=cache).train
        for cache in ("none", "memory")
    )
    ours, lightly, ids = Ours(224), SimCLRTransform(224), torch.arange(PHOTOS)
    contenders = {
        "ours": lambda: ours(files[ids].items),
        "ours, once cached": lambda: ours(cached[ids].items),
        "lightly": lambda: [lightly(Image.open(path).convert("RGB")) for path in paths],
    }
    from_file, from_cache, peer = race(contenders, rounds=7).values()
    return [
        row("A 500 x 375 JPEG file, to 224 px", PHOTOS, from_file, peer, None),
        row("The same file, once it is in the cache", PHOTOS, from_cache, peer, None),
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    tune_allocator()  # as in a run; the peers gain from it too
    with TemporaryDirectory() as scratch:
        header = ["From", "Ours, images a second", "Against lightly", "Against kornia"]
        print_table(header, [small_images(), *photos(Path(scratch))])
