"""Heads that ask of each candidate whether it is data or noise."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.heads.fused import Scores, data_loss, noise_loss
from contrastive.heads.head import Head
from contrastive.heads.tiled import masked_mean, masked_sum
from contrastive.recipe import Recipe


def nce_loss(data_log_ratio: Tensor, noise_log_ratio: Tensor) -> Tensor:
    """The loss of noise-contrastive estimation (Gutmann and Hyvarinen 2012).

    With h = log ratio - log k:  loss = E_data[softplus(-h)] + k E_noise[softplus(h)]

    Args:
        data_log_ratio: (N,), s - log Z - log P_N at the data.
        noise_log_ratio: (N, k), the same at k noise samples for each.

    >>> round(nce_loss(torch.zeros(3), torch.zeros(3, 4)).item(), 4)  # ln 5 + 4 ln 1.25
    2.502
    """
    data, noise = data_log_ratio, noise_log_ratio
    if noise.ndim != 2 or data.shape != noise.shape[:1] or noise.numel() == 0:
        raise UserError(
            "nce_loss takes log ratios of shapes (N,) and (N, k), with N and k above 0, "
            f"but got {tuple(data.shape)} and {tuple(noise.shape)}."
        )
    dtype = torch.promote_types(torch.result_type(data, noise), torch.float32)
    log_k = math.log(noise.shape[1])
    return (data_loss(data.to(dtype) - log_k) + noise_loss(noise.to(dtype) - log_k).sum(1)).mean()


class BinaryHead(Head):
    """loss = mean of softplus(-h) over positives + sum of softplus(h) over negatives.

    Subclasses differ in h = s + offset.
    """

    def offset(self, k: Tensor) -> Tensor:
        """(B,) what is added to the scores of anchors that have k (B,) negatives."""
        raise NotImplementedError

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        h = self._logits(scores, negative)
        return masked_mean(data_loss(h), positive) + masked_sum(noise_loss(h), negative)

    def _fused_loss(self, scores: Scores) -> Tensor:
        return scores.logistic_loss(self.offset(scores.k), None)

    def _logits(self, scores: Tensor, negative: Tensor) -> Tensor:
        return scores + self.offset(negative.sum(1).to(scores.dtype))[:, None]


class Sigmoid(BinaryHead):
    """SigLIP's loss (Zhai et al. 2023): each anchor-candidate pair is a binary classification.

    The logit is h = cosine / T + bias, where the temperature T and the bias are learned.
    """

    corrects_noise = False

    def __init__(
        self,
        temperature: float = Recipe.sigmoid_temperature,
        bias: float = Recipe.sigmoid_bias,
        *,
        learn_temperature: bool = True,
        **engine: Any,
    ) -> None:
        super().__init__(temperature, learn_temperature=learn_temperature, **engine)
        self.bias = nn.Parameter(torch.tensor(float(bias)))

    def offset(self, k: Tensor) -> Tensor:
        return self.bias.to(k.dtype).expand_as(k)

    def diagnose(self, scores: Tensor, positive: Tensor, negative: Tensor) -> dict[str, Tensor]:
        return {"bias": self.bias}


class NegativeSampling(BinaryHead):
    """word2vec's loss (Mikolov et al. 2013): a binary loss whose logit is h = cosine / T.

    Unlike `NCE` it does not correct for the noise distribution, so it estimates no density.
    """

    corrects_noise = False
    # Nothing mutes easy negatives here, so many stale ones push all embeddings one way together.
    max_stale_ratio = 0.25

    def offset(self, k: Tensor) -> Tensor:
        return torch.zeros_like(k)
