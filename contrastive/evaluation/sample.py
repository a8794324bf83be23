"""A fixed sample of the validation images, encoded: the source of label-free measures."""

from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.data.items import Data
from contrastive.evaluation import geometry
from contrastive.evaluation.features import batch_size_for, map_images, squares
from contrastive.modalities.image.augment.views import Views
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.models.statistics import evaluating
from contrastive.seeds import derive_generator

SAMPLE_SIZE, FEWEST = 512, 64


@dataclass
class Sample:
    images: ImageSet
    features: Tensor  # (N, D) of the plain images
    first: Tensor  # (N, D) of one augmented view
    second: Tensor  # (N, D) of another

    def label_free(self) -> dict[str, float]:
        return {
            "alignment": geometry.alignment(self.first, self.second),
            "uniformity": geometry.uniformity(self.features),
            "effective_rank": geometry.effective_rank(self.features),
        }


def some_of(images: ImageSet, count: int) -> ImageSet:
    """The same random few at every call."""
    chosen = torch.randperm(len(images), generator=derive_generator("sample"))[:count]
    return images.subset(chosen)


def sample_images(data: Data) -> ImageSet:
    """Validation images or, where they are too few to show a geometry, training images."""
    return some_of(data.validation if len(data.validation) >= FEWEST else data.train, SAMPLE_SIZE)


def encode_sample(encoder: Encoder, views: Views, data: Data) -> Sample | None:
    """Every process must call this, and only the first receives the sample."""
    images = sample_images(data)
    pair = views.pipelines[0], views.pipelines[min(1, views.full - 1)]

    def features(batch: Batch) -> Tensor:
        plain = encoder.encode_pixels(squares(batch, encoder.image_size))
        generator = derive_generator("sample views", int(batch.ids[0]))
        batch = batch.to(plain.device)
        augmented = (pipeline.plan(batch, generator)(slice(None)) for pipeline in pair)
        return torch.stack([plain, *map(encoder.features, augmented)], dim=1)

    with evaluating(encoder):
        rows = map_images(features, [images], batch_size_for(encoder), "Measuring")
    return Sample(images, *rows.unbind(1)) if len(rows) else None
