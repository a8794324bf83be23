"""Training an encoder and a linear layer on labels: classes, numbers or tags."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from contrastive.data.module import DataModule
from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.errors import UserError
from contrastive.evaluation.features import encode
from contrastive.evaluation.geometry import some_of
from contrastive.evaluation.linear import Labelled, Linear, tune
from contrastive.evaluation.probes import can_probe, classifiable, labelled
from contrastive.evaluation.retrieval import Measures
from contrastive.evaluation.scores import FittedProbe, ProbeSettings, linear_scores, with_intervals
from contrastive.evaluation.targets import MEASURES, measures_of
from contrastive.heads.rows import Problem
from contrastive.methods import Outputs, Pairing
from contrastive.reports.results import PER_ITEM, with_gains
from contrastive.runtime import distributed
from contrastive.seeds import derive_generator
from contrastive.training.module import ContrastiveModule
from contrastive.training.results.evaluation import Evaluation
from contrastive.training.results.items import ItemEvaluation

MAX_PROBED = 50_000  # training items behind the classifier's start
ABSENT = -100.0  # the bias of a class without examples


def serve_labelled(datamodule: DataModule, labels_per_class: float | None = None) -> None:
    """Have it serve the labelled training rows, without those held out for validation.

    Args:
        labels_per_class: keep this number of each class or, as a float, this share. Numbers and
            tags count as one class. They follow the data's `split_seed`, and a smaller choice is
            part of a larger one.
    """
    check_labels_per_class(labels_per_class)
    datamodule.load()
    if not can_probe(data := datamodule.data):
        raise UserError(
            "Fine-tuning needs labels of two or more classes. Use class folders, or name a "
            "column in data.columns.label."
        )
    rows = replace(labelled(data.fit), positives=None)
    datamodule.train_set = few_of_each(rows, labels_per_class, data.split_seed)
    datamodule.validation_set = data.validation


def check_labels_per_class(amount: Any) -> None:
    is_count, is_share = (
        type(amount) is int and amount > 0,
        type(amount) is float and 0 < amount <= 1,
    )
    if not (amount is None or is_count or is_share):
        raise UserError(
            f"labels_per_class is {amount!r}. Use a number such as 5, or a share such as 0.1."
        )


def few_of_each(items: Split, amount: float | None, seed: int) -> Split:
    """Every class keeps at least one item."""
    if amount is None:
        return items
    order = torch.randperm(len(items), generator=derive_generator(seed, "labels"))
    y, by_class = items.labels[order].sort(stable=True)
    most = amount if isinstance(amount, int) else (y.bincount() * amount).round().clamp(min=1)[y]
    is_kept = torch.arange(len(y)) - torch.searchsorted(y, y) < most
    return items.subset(order[by_class][is_kept].sort().values)


class Unpaired(Pairing):
    """Nothing is contrasted, which leaves only the module's `extra_losses`."""

    def check(self, *_: Any) -> None:
        pass

    def forward(self, *_: Any) -> list[Problem]:
        return []


class FineTuning(ContrastiveModule):
    """Cross-entropy, or for numbers the squared error, of a linear layer on the features.

    The classifier starts as the linear probe of the same labels, since a random one would distort
    the features before it has learned to read them (Kumar et al. 2022).
    """

    _fine_tunes = True

    def __init__(
        self, encoder: Any, classes: int, has_few_labels: bool = False, **parts: Any
    ) -> None:
        parts |= {"pairing": Unpaired(), "projector": nn.Identity}
        super().__init__(encoder, **parts)
        self.hparams["classes"] = classes
        self.has_few_labels = has_few_labels
        self.classifier = nn.Linear(self.encoder.fixed_width + self.learner.feature_width, classes)
        self.start: dict[str, Any] = {}  # the probe's results, and how many labels there are

    @property
    def linear(self) -> Linear:
        """In the labels' own units. The layer predicts standardised numbers."""
        mean, deviation = self._scale
        weight, bias = self.classifier.weight.detach().T, self.classifier.bias.detach()
        return Linear(weight * deviation, bias * deviation + mean)

    @property
    def _scale(self) -> tuple[float, float]:
        return self.task.data.target_scale if self.task.data else (0.0, 1.0)

    def extra_losses(self, step: Outputs) -> dict[str, Tensor]:
        logits = self.classifier(torch.cat(step.encodings)).float()
        views, targets = len(step.features), step.extras.get("target")
        if not isinstance(targets, Tensor) or self.task.data is None:
            return {"cross_entropy": cross_entropy(logits, step.labels.repeat(views))}
        wanted = self.task.data.standardised(targets).float().repeat(views, 1)
        if targets.is_floating_point():
            return {"squared_error": mse_loss(logits, wanted)}
        summed = binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
        return {"cross_entropy": summed / len(logits)}

    def attach(self, data: Any) -> None:
        super().attach(data)
        if data is not None and not isinstance(self.task.evaluation, FineTunedEvaluation):
            self.task.evaluation = FineTunedEvaluation(self, data)
        if data is not None:
            data.supervise(uses_labels=True)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if not self.start:
            self._start_from_probe(self.trainer.datamodule)

    def validation_step(self, *_: Any, **__: Any) -> None:
        """The evaluation's accuracy is the only measure."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["probe_at_start"] = self.start

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.start = checkpoint["probe_at_start"]

    @torch.no_grad()
    def _start_from_probe(self, source: DataModule) -> None:
        evaluation: Any = self.task.evaluation
        known = some_of(source.train_set, MAX_PROBED)
        fit, validation, test = evaluation.encoded(known, *evaluation.held_out)
        if distributed.rank() == 0:
            # With few labels, choosing a penalty on validation would use many more.
            count = 0 if self.has_few_labels else len(validation.y)
            choosers = Labelled(validation.x[:count], validation.y[:count])
            probe, _ = tune(fit, choosers, fit, self.classifier.out_features, self.device)
            mean, deviation = self._scale
            self.classifier.weight.copy_(probe.weight.T / deviation)
            self.classifier.bias.copy_((probe.bias.nan_to_num(neginf=ABSENT) - mean) / deviation)
            scores = evaluation.scores(validation, test, details=False)
            self.start = {"labels": len(source.train_set), "scores": scores}
        distributed.broadcast_([self.classifier.weight.data, self.classifier.bias.data])
        self.start = distributed.from_first_rank(self.start)


class FineTunedEvaluation(ItemEvaluation):
    """The classifier's accuracy, beside that of the linear probe from which it started."""

    def __init__(self, module: FineTuning, data: Data) -> None:
        super().__init__(module.encoder, module.learner.views, data)
        self.module, self.headline = module, f"finetuned_{MEASURES[data.task][0]}"
        self.held_out = [classifiable(split, data) for split in (data.validation, data.test)]

    def objectives(self) -> Sequence[str]:
        names = MEASURES[self.data.task] if len(self._asked) else ()
        return [f"finetuned_{name}" for name in names]

    def configure(self, settings: ProbeSettings) -> None:
        Evaluation.configure(self, settings)

    def encoded(self, *sets: Split) -> list[Any]:
        """Each set's features and labels; None but on the first process."""
        x = encode(self.model, sets)
        if distributed.rank() > 0:
            return [None] * len(sets)
        if not math.isfinite(x.sum()):
            raise UserError("The encoder's features are not finite. Use a lower optimizer.lr.")
        return list(map(Labelled, x.split(list(map(len, sets))), (items.targets for items in sets)))

    def scores(self, validation: Labelled, test: Labelled, details: bool) -> dict[str, Any]:
        linear, scores = self.module.linear, {}
        if self.data.task != "classification":
            scores = with_intervals(self._measures(test), self.held_out[1].groups)
        elif len(test.y):
            scores = linear_scores(linear, test, self.data.classes, details)
            scores[self.headline] = scores.pop("linear_top1")
            scores.pop("linear_top5", None)
            items = scores[PER_ITEM]
            items[self.headline] = items.pop("linear_top1")
            items["groups"] = dict.fromkeys(items, self.held_out[1].groups)
        return scores | {"validation": dict(self._measures(validation))}

    def _measures(self, rows: Labelled, groups: Tensor | None = None) -> Measures:
        if not len(rows.y):
            return Measures()
        return measures_of(self.module.linear.outputs(rows.x), rows.y, "finetuned", groups)

    def score_validation(self, probe: nn.Module | None) -> Measures:
        if len(x := encode(self.model, [self._asked])) == 0:
            return Measures()
        return self._measures(Labelled(x, self._asked.targets), self._asked.groups)

    def check_training(self) -> None:
        """The labels are trained on."""

    def cost(self) -> float:
        return len(self._asked) / (3 * len(self.views))

    def label_free(self) -> dict[str, float]:
        return {}

    def results(self, start: Any, on_features: Any = None) -> dict[str, Any]:
        validation, test = self.encoded(*self.held_out)
        if distributed.rank() > 0:
            return {}
        linear = Linear(*(part.cpu() for part in self.module.linear))
        held_out = linear if len(validation.y) else None
        self._probes = [FittedProbe(linear, held_out, validation, self.data.outputs)]
        results = self.scores(validation, test, details=True) | {
            "baselines": {"frozen": self.module.start["scores"]},
            "labels_used": self.module.start["labels"],
            "classified_items": len(test.y),
            "sample_sizes": {
                name: items.relatives.sample_size(len(items))
                for name, items in zip(("validation", self.headline), self.held_out, strict=True)
            },
        }
        return with_gains(results)

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        yield from self.data.warnings
