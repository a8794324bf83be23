"""Two real processes against one that holds all the samples."""

import math
from itertools import product

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from contrastive.data import Npz, load_data
from contrastive.evaluation.features import map_items, whole
from contrastive.evaluation.linear import Labelled, Linear
from contrastive.heads import InfoNCE
from contrastive.heads.rows import Rows
from contrastive.methods.pairings import against
from tests.learners import METHODS, filled, gradients, make_learner, take_step
from tests.ranks import on_two_ranks

CASES = [
    *((f"method={m}", f"head={h}") for m, h in product(METHODS, ["infonce", "nce"])),
    ("method=moco", "head=nce", "head.log_z=moving_average", "noise=bank"),
    ("method=simclr", "head=sigmoid", "noise=queue", "noise.with_batch=true"),
    ("method=supcon", "augment.count=1"),  # the ranks count different numbers of anchors
    ("method=simclr", "micro_batch_size=2"),
    ("method=moco", "micro_batch_size=2"),
]


def two_steps(case, ids, parallel):
    micro = 2 if parallel and "micro_batch_size=2" in case else None
    views = 1 if "augment.count=1" in case else 3
    learner = filled(make_learner(*case, views=views, micro_batch_size=micro), ids)
    model = DistributedDataParallel(learner, broadcast_buffers=False) if parallel else None
    for seed in (1, 2):
        learner.update([take_step(learner, ids, seed, model)], 0.0)
    return {"gradients": gradients(learner), "state": learner.state_dict()}


def one_rank(rank, folder):
    results = {case: two_steps(case, range(4 * rank, 4 * rank + 4), True) for case in CASES}

    own = torch.arange(2) + 2 * rank
    rows = Rows.cat([Rows.tag(torch.eye(4)[own], own, own, view) for view in (0, 1)])
    results["orthonormal"] = InfoNCE(0.5).solve(against(rows, rows, 1))

    three = load_data(Npz(folder / "three.npz"), image_size=2).train
    results["rows"] = map_items(
        lambda batch: batch.items.pixels[:, 0, 0] / 255, whole([three]), 4, ""
    )
    return results


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    import numpy as np

    folder = tmp_path_factory.mktemp("ranks")
    images = np.zeros((3, 2, 2), np.uint8)
    images[0, 0, 0] = images[1:, 0, 1] = 255
    np.savez(folder / "three.npz", images=images)
    return on_two_ranks(one_rank, folder)


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_gradients_and_state_are_those_of_one_process(ranks, case):
    torch.testing.assert_close(ranks[0][case], ranks[1][case], rtol=0, atol=0)
    torch.testing.assert_close(ranks[0][case], two_steps(case, range(8), False), rtol=0, atol=1e-10)


def test_every_rank_sees_all_negatives(ranks):
    for results in ranks:
        assert results["orthonormal"].item() == pytest.approx(math.log(1 + 6 * math.exp(-2)))


def test_three_images_on_two_ranks_count_once_each(ranks):
    only_first_is_right = Labelled(ranks[0]["rows"], torch.zeros(3, dtype=torch.long))
    assert Linear(torch.eye(2), torch.zeros(2)).accuracy(only_first_is_right) == 1 / 3
