"""CoSENT, Matryoshka widths, and the hard negatives that low scores become."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from contrastive import ContrastiveModule, PairDataModule
from contrastive.data.batch import Batch
from contrastive.heads import NCE, CoSENT, Debiased, InfoNCE, Sigmoid
from tests.published.commands import beir_folder


def step(head, widths=None, **extras):
    """The loss of six pairs behind a linear tower, and their embeddings."""
    tower, ids = torch.nn.Linear(5, 8), torch.arange(6)
    module = ContrastiveModule(tower, key_encoder=copy.deepcopy(tower), head=head, widths=widths)
    queries, keys = (Batch(torch.randn(6, 5), ids, ids, extras, ids) for _ in range(2))
    batch = replace(queries, partners=keys)
    generator = torch.Generator()
    found = module.learner(batch, module.learner.plan(batch, generator), generator)
    return found.loss, tower(batch.items), tower(batch.partners.items)


def test_cosent_is_its_formula():
    scores = [1.0, 4, 4, 0, 2.5, 1]
    loss, queries, keys = step(CoSENT(0.1), score=torch.tensor(scores))
    s = (torch.cosine_similarity(queries, keys) / 0.1).tolist()
    terms = [math.exp(s[j] - s[i]) for i in range(6) for j in range(6) if scores[i] > scores[j]]
    assert loss.item() == pytest.approx(math.log(1 + sum(terms)), rel=1e-5)


@pytest.mark.parametrize("head", [InfoNCE, NCE, Sigmoid, Debiased])
def test_widths_average_the_heads_own_losses(head):
    loss, queries, keys = step(head(), widths=[8, 4, 2])
    each = [head().paired(queries[:, :width], keys[:, :width]) for width in (8, 4, 2)]
    assert_close(loss, sum(each) / 3)


def test_rows_below_the_minimum_are_hard_negatives_of_their_own_query():
    queries, documents, qrels = beir_folder("beir")
    (module := PairDataModule("beir")).load()
    train, found = module.data.train, {}
    for place in range(len(train)):
        (query,), (key, *hard) = train[[place]].items, train[[place]].partners.items
        found.setdefault(query, []).extend([(key, True), *((text, False) for text in hard)])
    assert {query: sorted(own) for query, own in found.items()} == {
        queries[query]: sorted((documents[name].strip(), score > 0) for name, score in own.items())
        for query, own in qrels["train"].items()
    }
