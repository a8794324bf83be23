"""A teacher's weights, against the expectation of the one-hot loss written out."""

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from contrastive.heads import NCE, Debiased, Decoupled, InfoNCE, NegativeSampling, Sigmoid
from contrastive.heads.rows import NO_PAIR, Rows, paired_problem
from contrastive.heads.soft_targets import Cosines, PairScores
from contrastive.methods.pairings import against
from tests.ranks import on_two_ranks

N = 6
IDS = torch.arange(N)


def vectors(seed, width=4):
    generator = torch.Generator().manual_seed(seed)
    return normalize(torch.randn(N, width, generator=generator, dtype=torch.float64))


def items_problem(z, ids=IDS):
    rows = Rows.tag(z, ids, ids, 0)
    return against(rows, rows, 0).taught(Cosines([vectors(1, 9)], [IDS], 0.3))


def others(matrix):
    return matrix[~torch.eye(N, dtype=torch.bool)].view(N, N - 1)


@pytest.mark.parametrize("tile_size", [None, 4])
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (InfoNCE, {}),
        (Sigmoid, {}),
        (NegativeSampling, {}),
        (NCE, {"log_z": 0.7}),
        (NCE, {"log_z": "anchor", "noise_ratio": 64}),
    ],
)
def test_the_loss_is_the_expectation_over_the_teachers_choice(make, settings, tile_size):
    head, z = make(0.5, tile_size=tile_size, **settings).double(), vectors(0).requires_grad_()
    target = (others(vectors(1, 9) @ vectors(1, 9).T) / 0.3).softmax(1)
    scores, wanted = others(normalize(z) @ normalize(z).T) / 0.5, 0
    for place, is_chosen in enumerate(torch.eye(N - 1, dtype=torch.bool)):
        positive = is_chosen.expand(N, -1)
        wanted += (target[:, place] * head.loss(scores, positive, ~positive)).mean()
    loss = head.solve(items_problem(z))
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss, z), torch.autograd.grad(wanted, z))


@pytest.mark.parametrize("make", [Decoupled, Debiased, InfoNCE])
def test_with_little_weight_on_the_teacher_the_loss_is_the_usual_one(make):
    queries, keys = (Rows.tag(vectors(side), IDS, IDS, side) for side in (0, 1))
    problem, teacher = paired_problem(queries, keys), Cosines([vectors(2)], [IDS], 0.3, 1e-12)
    torch.testing.assert_close(make().solve(problem.taught(teacher)), make().solve(problem))


@pytest.mark.parametrize("width", [4, 7])
def test_a_student_can_predict_the_teachers_own_vectors(width):
    """The teacher's are 5 wide and of rank 4, so either width loses nothing."""
    keys, z = torch.cat([vectors(1), torch.zeros(N, 1)], 1), vectors(0, width)
    (teacher := Cosines([keys], [IDS], 0.3)).lend_vectors(width)
    lent, rows = teacher.vectors_of(IDS), Rows.tag(z, IDS, IDS, 0)
    torch.testing.assert_close(lent @ lent.T, keys @ keys.T)
    wanted = cross_entropy(z @ lent.T / 0.5, (keys @ keys.T / 0.3).softmax(1))
    torch.testing.assert_close(InfoNCE(0.5).solve(against(rows, rows, 0).taught(teacher)), wanted)


def test_drawn_positives_follow_the_weights():
    problem = items_problem(vectors(0))
    weights = problem.weights(problem.anchors, problem.targets)[0]
    problem.soft_targets.draws = True
    positive, negative = problem.weights(problem.anchors[IDS.repeat(2000)], problem.targets)
    assert (positive.sum(1) == 1).all() and (negative.sum(1) == N - 2).all()
    shares = positive.view(-1, N, N).double().mean(0)
    torch.testing.assert_close(shares, weights, atol=0.04, rtol=0)


def test_a_cross_encoder_ranks_only_the_pairs_that_it_scored():
    q, k, two = vectors(0)[:2], vectors(1)[:3], IDS[:2]
    problem = paired_problem(Rows.tag(q, two, two, 0), Rows.tag(k[:2], two, two, 1))
    problem = problem.with_hard_negatives(Rows.tag(k[2:], torch.tensor([NO_PAIR]), IDS[2:3], 2))
    pairs, scores = torch.tensor([[1, 0, 0], [1, 2, 0]]), torch.tensor([5.0, 1.0, 3.0]).double()
    share = torch.sigmoid(torch.tensor(-1.0)).item() / 4  # softmax([3, 1] / 2), at the weight 1/4
    target = torch.tensor([[1 - share, 0, share], [0, 1, 0]]).double()
    loss = InfoNCE(0.5).solve(problem.taught(PairScores(pairs, scores, 2.0, 0.25)))
    torch.testing.assert_close(loss, cross_entropy(q @ k.T / 0.5, target))


def test_keys_as_anchors_read_the_teacher_the_other_way():
    queries, keys = (Rows.tag(vectors(side), IDS, IDS, side) for side in (0, 1))
    teacher = Cosines([vectors(2), vectors(3)], [IDS, IDS], 0.3).reversed()
    target = (vectors(3) @ vectors(2).T / 0.3).softmax(1)
    loss = InfoNCE(0.5).solve(paired_problem(keys, queries).taught(teacher))
    torch.testing.assert_close(loss, cross_entropy(vectors(1) @ vectors(0).T / 0.5, target))


def gradient_of(ids):
    z = vectors(0)[ids].requires_grad_()
    return torch.autograd.grad(InfoNCE(0.5).solve(items_problem(z, ids)), z)[0]


def one_rank(rank, folder):
    return gradient_of(IDS.chunk(2)[rank])


def test_two_processes_have_the_gradient_of_one(tmp_path):
    torch.testing.assert_close(torch.cat(on_two_ranks(one_rank, tmp_path)) / 2, gradient_of(IDS))
