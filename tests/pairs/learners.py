"""Tiny float64 learners of pairs, whose items are rows of two fixed matrices."""

from functools import partial

import torch
from torch import nn

from contrastive.data.batch import Batch
from contrastive.encoders import MLP, ItemEncoder, MomentumCopy
from contrastive.heads import InfoNCE
from contrastive.methods import Paired
from contrastive.methods.learner import Learner
from contrastive.methods.views import PairViews
from contrastive.noise import InBatch

QUERY_IDS = torch.tensor([0, 1, 0, 2, 3, 4, 4, 5])
KEY_IDS = torch.tensor([0, 1, 2, 1, 3, 1, 4, 0])
HARD = [[1], [], [5, 6], [], [], [], [], []]  # so the second of two processes has none
_generator = torch.Generator().manual_seed(0)
QUERIES, KEYS = (torch.randn(n, 4, generator=_generator, dtype=torch.float64) for n in (6, 7))
QUERY_LOG_Q, KEY_LOG_Q = torch.linspace(1, -1, 6).double(), torch.linspace(-2, 1, 7).double()


class Rowwise(ItemEncoder):
    kind, width = "vector", 5

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 5), nn.Tanh())

    def prepare(self, vectors):
        return vectors


def make_learner(
    head=None, noise=None, symmetric=True, shared=False, momentum=False, log_q=True, micro=None
):
    torch.manual_seed(0)
    query = Rowwise()
    key = query if shared else Rowwise()
    learner = Learner(
        query,
        partial(MLP, hidden=[], out_width=3),
        PairViews([query, key]),
        Paired(symmetric),
        noise or InBatch(),
        head or InfoNCE(0.5, learn_temperature=True),
        momentum=partial(MomentumCopy, start=0.5) if momentum else None,
        micro_batch_size=micro,
        key_encoder=key,
    )
    learner.allocate(8, queries=6, keys=5)
    if log_q:
        learner.pairing.correct_for(QUERY_LOG_Q, KEY_LOG_Q)
    return learner.double()


def inputs(learner, ids, hard=True):
    ids = torch.as_tensor(ids)
    negatives = torch.tensor([key for i in ids for key in HARD[i] if hard], dtype=torch.long)
    query_ids, key_ids = QUERY_IDS[ids], KEY_IDS[ids]
    keys = KEYS[torch.cat([key_ids, negatives])]
    labels = torch.full_like(ids, -1)
    keys = Batch(keys, labels, ids, tags=key_ids, negatives=negatives if hard else None)
    batch = Batch(QUERIES[query_ids], labels, ids, tags=query_ids, partners=keys)
    return batch, learner.views.plan(batch, torch.Generator())


def take_step(learner, ids=range(8), hard=True, model=None):
    learner.zero_grad()
    step = (model or learner)(*inputs(learner, ids, hard), torch.Generator().manual_seed(1))
    step.loss.backward()
    return step
