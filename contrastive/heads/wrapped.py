"""Any module of the views' embeddings as a head, and the two such losses without negatives."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, mse_loss

from contrastive.errors import UserError
from contrastive.heads.head import Head
from contrastive.precision import full_precision
from contrastive.runtime import distributed
from contrastive.runtime.recorded import Recorded

T = TypeVar("T")


class BYOLLoss(Recorded, nn.Module):
    """BYOL's loss (Grill et al. 2020), of a prediction and its target, each (N, d).

    loss = mean of |p / |p| - z / |z||^2 = 2 - 2 cosine(p, z), with no gradient through z

    >>> BYOLLoss()(torch.eye(2), torch.eye(2).flip(0)).item()
    2.0
    """

    def __init__(self) -> None:
        super().__init__()

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return 2 - 2 * cosine_similarity(prediction, target.detach()).mean()


class VICRegLoss(Recorded, nn.Module):
    """VICReg's loss (Bardes et al. 2022), of two views, each (N, d). The weights are the paper's.

    With C a view's covariance matrix, as in the authors' code:

    loss = invariance * mean of (z1 - z2)^2
         + variance * mean over both views and all i of max(0, 1 - sqrt(C_ii + 1e-4))
         + covariance * sum over both views and all i != j of C_ij^2 / d
    """

    def __init__(
        self, invariance: float = 25.0, variance: float = 25.0, covariance: float = 1.0
    ) -> None:
        super().__init__()
        self.invariance, self.variance, self.covariance = invariance, variance, covariance

    def forward(self, z1: Tensor, z2: Tensor) -> Tensor:
        loss = self.invariance * mse_loss(z1, z2)
        for z in (z1, z2):
            count, width = z.shape
            centred = (z - z.mean(0)) / max(1, count - 1) ** 0.5
            variances = centred.square().sum(0)
            # X^T X and X X^T have the same norm, so the smaller one serves.
            gram = centred @ centred.T if count < width else centred.T @ centred
            off_diagonal = gram.square().sum() - variances.square().sum()
            loss = loss + self.variance * (1 - (variances + 1e-4).sqrt()).relu().mean() / 2
            loss = loss + self.covariance * off_diagonal / width
        return loss


class Wrapped(Head):
    """Calls a criterion that normalises and finds its negatives itself, if it has any.

    It is called as `criterion(z1, z2)` for each pair of views or, if it takes `*views`, once.
    """

    def __init__(self, criterion: Callable[..., Tensor]) -> None:
        super().__init__(temperature=1.0)
        self.criterion = criterion
        self.name = getattr(criterion, "__name__", type(criterion).__name__)
        function = getattr(criterion, "forward", criterion)
        arguments = {} if inspect.isbuiltin(function) else inspect.signature(function).parameters
        self._takes_views = "views" in arguments and str(arguments["views"]).startswith("*")
        self.takes_keys = "keys" in arguments

    def takes_all_views(self, keys_are_queries: bool) -> bool:
        return self._takes_views and (keys_are_queries or self.takes_keys)

    def of_views(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """The mean loss of pairs of (N, d) embeddings. It sees the rows of all processes."""
        return torch.stack([self.of_all_views(pair, None) for pair in pairs]).mean()

    def of_all_views(self, views: Sequence[Tensor], keys: Sequence[Tensor] | None) -> Tensor:
        """One call of the criterion. Outside training, it can change none of its state."""
        criterion = self.criterion if self.training else _with_copied_state(self.criterion)
        named = {} if keys is None else {"keys": list(map(_gathered, keys))}
        with full_precision(views[0]):
            loss = criterion(*map(_gathered, views), **named)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise UserError(f"{self.name}(z1, z2) must return one number as a tensor: the mean.")
        return loss.reshape(())

    def refusal(self, what: str) -> UserError:
        return UserError(
            f"{self.name} is called as forward(z1, z2), so it cannot use {what}. Leave that out, "
            "or subclass Head and write `loss` in place of `forward`."
        )


def as_head(given: Head | Callable[..., Tensor]) -> Head:
    """A `Head` with a `forward` of its own is wrapped too, or that would never be called."""
    if isinstance(given, Head) and type(given).forward is Head.forward:
        return given
    if isinstance(given, type) or not callable(given):
        raise UserError(
            f"head must be a Head or a module of (z1, z2), such as InfoNCE(): {given!r}."
        )
    return Wrapped(given)


def _gathered(z: Tensor) -> Tensor:
    return distributed.gather(z.to(torch.promote_types(z.dtype, torch.float32)))


def _with_copied_state(value: T) -> T:
    """A copy of a module, as far as its tensors and containers. Its parameters are shared."""
    copied: object = value
    if isinstance(value, nn.Module):
        vars(copied := copy.copy(value)).update(_with_copied_state(vars(value)))
    elif isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        copied = value.clone()
    elif isinstance(value, dict):
        copied = entries = copy.copy(value)
        entries.update({name: _with_copied_state(entry) for name, entry in value.items()})
    elif isinstance(value, list | deque):
        copied = copy.copy(value)
    return cast(T, copied)
