"""Learning from views of images."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.data.pairs.prepare import PairData
from contrastive.errors import UserError
from contrastive.evaluation.features import encode, squares
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.neighbours import knn_accuracy
from contrastive.evaluation.probes import can_probe, classifiable, labelled
from contrastive.evaluation.sample import SAMPLE_SIZE, sample_images, some_of
from contrastive.methods import AllViews, Embeddings
from contrastive.methods.caching import in_micro_batches
from contrastive.methods.learner import Learner
from contrastive.modalities.image.augment.views import View
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.encoders.encoder import Encoder, bands_of
from contrastive.modalities.image.encoders.export import export_encoder
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.noise import Bank, InBatch
from contrastive.training.tasks.image_batches import ReadyViews, as_batch
from contrastive.training.tasks.image_evaluation import ImageEvaluation
from contrastive.training.tasks.image_pictures import views_picture
from contrastive.training.tasks.task import Pictures, Task

KNN_REFERENCES = 2048


class ImageTask(Task):
    learner: Learner
    evaluation: ImageEvaluation
    _has_read = False

    @property
    def encoder(self) -> Encoder:
        return self.learner.network.encoder

    def attach(self, data: Any) -> None:
        if isinstance(data, PairData):
            raise UserError(
                "Pairs need an encoder for each side. Pass key_encoder=, which for two columns of "
                "images may be the same encoder."
            )
        self.data = data
        if data is None:
            return
        if self.learner.pairing.uses_labels and not can_probe(data):
            raise UserError(
                "This method needs labels of two or more classes, and the data has none. "
                "Use class folders or a label column, or method=simclr."
            )
        self._adapt(data.source.pixel_format)
        self.evaluation = ImageEvaluation(self.encoder, self.learner.views, data)
        self._known = some_of(labelled(data.fit), KNN_REFERENCES)
        self._asked = some_of(classifiable(data.validation, data), SAMPLE_SIZE)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if self.data is None and (saved := checkpoint.get("encoder")):
            self._adapt(PixelFormat.from_description(saved, bands_of(saved["mean"])))

    def _adapt(self, pixel_format: PixelFormat) -> None:
        self.encoder.adapt(pixel_format)
        if self.learner.momentum:
            self.learner.momentum.network.encoder.adapt(pixel_format)

    def as_batch(self, batch: Any, first_id: int, training: bool) -> Batch:
        needs_ids = training and isinstance(self.learner.noise, Bank)
        batch, self._has_read = as_batch(batch, first_id, needs_ids, self._has_read), True
        return batch

    def plan(self, batch: Batch, generator: torch.Generator) -> list[View]:
        if isinstance(batch, ReadyViews):
            return batch.plan(self.encoder)
        return self.learner.views.plan(batch, generator)

    def predict(self, batch: Batch) -> Tensor:
        """(N, D) backbone features, as `load_encoder` gives them."""
        if isinstance(batch, ReadyViews):
            return self.encoder.features(batch.plan(self.encoder)[0](slice(None)))
        if batch.pixels.is_floating_point():
            batch = batch._replace(pixels=(255 * batch.pixels).round().clamp(0, 255).byte())
        return self.encoder.encode_pixels(squares(batch, self.encoder.image_size))

    def describe(self) -> dict[str, Any]:
        return {"encoder": self.encoder.description()}

    def export(self, folder: Path) -> list[Path]:
        export_encoder(self.encoder, path := folder / "encoder.safetensors")
        return [path]

    def probe_classes(self) -> int:
        return len(self.data.classes) if self.data and can_probe(self.data) else 0

    def validation_loss(self, batch: Batch, generator: torch.Generator) -> Tensor:
        learner = self.learner
        views = self.plan(batch, generator)[: min(2, learner.views.full)]
        views += self.plan(batch, generator)[-1:] if len(views) == 1 else []
        size, group = len(batch.ids), batch.ids
        if learner.pairing.uses_labels:
            group = torch.where(batch.labels >= 0, batch.labels, -1 - batch.ids)
        z = [in_micro_batches(learner.network, v, size, learner.micro_batch_size)[1] for v in views]
        both = range(2)
        rows = Embeddings(both, both, group, batch.ids, z.__getitem__, learner.predictor, None)
        (problem,) = AllViews(learner.pairing.uses_labels)(rows, InBatch())
        return learner.head.solve(problem)

    def validate(self, probe: nn.Module | None) -> dict[str, float]:
        if probe is None or self.data is None or len(self._asked) == 0:
            return {}
        size = self.learner.views.pipelines[0].size  # what the online probe has learned from
        x = encode(self.encoder, [self._known, self._asked], size)
        if len(x) == 0 or not x.isfinite().all():
            return {}
        known = Labelled(x[: len(self._known)], self._known.labels)
        asked = Labelled(x[len(self._known) :], self._asked.labels)
        right = probe(asked.x).argmax(1).cpu() == asked.y
        classes, device = len(self.data.classes), self.encoder.mean.device
        return {
            "online_top1": right.double().mean().item(),
            "knn_top1": knn_accuracy(known, asked, classes, device),
        }

    def geometry(self) -> dict[str, float]:
        return self.evaluation.label_free() if self.data else {}

    def validation_cost(self) -> float:
        # In passes of one view through the encoder. A backward pass is worth two.
        passes = 5 * len(sample_images(self.data)) + len(self._known) + len(self._asked)
        return passes / (3 * len(self.learner.views))

    def baseline(self) -> Encoder:
        return copy.deepcopy(self.encoder)

    def evaluate(self, baseline: Encoder | None) -> dict[str, Any]:
        return self.evaluation.results(baseline)

    def save_probe(self, folder: Path) -> None:
        self.evaluation.save_probe(folder)

    def facts(self) -> dict[str, Any]:
        return self.evaluation.facts() if self.data else {}

    def objective(self, asked: str) -> str:
        return self.evaluation.objective(asked) if self.data else asked

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        return self.evaluation.warnings(results) if self.data else iter(())

    def first_pictures(self, seed: int) -> Pictures:
        if self.data:
            yield "views", lambda: views_picture(self.learner.views, self.data.train, seed)

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        return self.evaluation.pictures(results) if self.data else iter(())
