"""The objectives, and the engines they share."""

from contrastive.heads.binary import NegativeSampling, Sigmoid, nce_loss
from contrastive.heads.head import Head
from contrastive.heads.nce import NCE
from contrastive.heads.rows import Problem, Rows, paired_problem
from contrastive.heads.softmax import CoSENT, Debiased, Decoupled, InfoNCE
from contrastive.heads.tiled import masked_logsumexp, masked_mean, masked_sum
from contrastive.heads.wrapped import BYOLLoss, VICRegLoss

__all__ = [
    "NCE",
    "BYOLLoss",
    "CoSENT",
    "Debiased",
    "Decoupled",
    "Head",
    "InfoNCE",
    "NegativeSampling",
    "Problem",
    "Rows",
    "Sigmoid",
    "VICRegLoss",
    "masked_logsumexp",
    "masked_mean",
    "masked_sum",
    "nce_loss",
    "paired_problem",
]
