"""Which rows train, which validate and which test."""

from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.data.listing import Split
from contrastive.data.splits.rules import Rule, Unscored
from contrastive.errors import UserError

MAX_VALIDATION = 5_000
GIVEN = {"test": "the test split", "validation": "the validation split"}


@dataclass(frozen=True)
class Splits:
    """Each split's rows, ascending."""

    train: Tensor
    validation: Tensor  # it may be part of `train`: see `Splitter`
    test: Tensor
    origins: dict[str, str]  # split -> where it came from, in words

    def named(self) -> dict[str, Tensor]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


@dataclass(frozen=True)
class Splitter:
    """Completes the splits that the data came with.

    Args:
        noun: what the rows are, in the plural.
        validation_trains: whether validation rows that are taken from train also stay in it.
    """

    test_fraction: float
    validation_fraction: float
    seed: int
    noun: str = "rows"
    validation_trains: bool = True
    max_test: int = 2**62

    def __post_init__(self) -> None:
        for name in GIVEN:
            share = getattr(self, f"{name}_fraction")
            if not isinstance(share, int | float) or not 0 <= share < 1:
                raise UserError(
                    f"data.{name}_fraction is {share!r}. Use 0 or more, and less than 1."
                )

    def split(self, given: Tensor, rule: Rule, seen: Tensor | None = None) -> Splits:
        """`given` (N,) holds each row's `Split`, or -1 to leave it out.

        `seen` (N,) marks the rows that an earlier run trained on, which are not held out.
        """
        train, validation, test = (torch.where(given == split)[0] for split in Split)
        has_others = len(validation) + len(test) > 0
        origins = GIVEN | {"train": "the training split" if has_others else f"all {self.noun}"}
        if not rule.can_score(test) and rule.can_score(validation):
            test, validation = validation, validation[:0]
            origins["test"] = "the validation split, in place of a test split"
        held = {"test": test, "validation": validation}
        for name in [name for name, rows in held.items() if not rule.can_score(rows)]:
            stays = name == "validation" and self.validation_trains
            mask = self._hold_out(name, train, rule, None if stays else seen)
            held[name], origins[name] = train[mask], self._origin(name, rule, bool(mask.any()))
            if mask.any() and not stays:
                train = rule.without_leaks(train[~mask], held[name])
                origins["train"] = "all that is not held out"
        return Splits(train, held["validation"], held["test"], origins)

    def _hold_out(self, name: str, train: Tensor, rule: Rule, seen: Tensor | None) -> Tensor:
        fraction, keys = getattr(self, f"{name}_fraction"), (self.seed, name)
        most = self.max_test if name == "test" else MAX_VALIDATION
        if seen is None or not seen[train].any():
            return rule.hold_out(train, fraction, most, keys)
        units = train if rule.units is None else rule.units[train]
        free = ~torch.isin(units, units[seen[train]])
        if count := int(free.sum()):  # as many as were asked for, but the test leaves some over
            has_next = name == "test" and self.validation_fraction and not self.validation_trains
            limit = fraction / (fraction + self.validation_fraction) if has_next else 1
            share = min(fraction * len(train) / count, limit)
            free[free.clone()] = rule.hold_out(train[free], share, most, keys)
        return free

    def _origin(self, name: str, rule: Rule, has_rows: bool) -> str:
        is_scored = not isinstance(rule, Unscored)
        if name == "validation" and self.validation_trains:
            use = "whose labels training does not see" if is_scored else "for label-free measures"
            return f"part of train, {use}"
        if has_rows:
            return rule.how.format(seed=f"data.split_seed={self.seed}")
        return "none" if is_scored else "none, as there are no labels"
