import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from contrastive.errors import UserError
from contrastive.heads import NCE
from contrastive.heads.rows import Problem, Rows
from contrastive.noise import Bank, Queue
from tests import reference


def keys(images, view=1):
    images = torch.as_tensor(images)
    return Rows.tag(torch.randn(len(images), 4, dtype=torch.float64), images, images, view)


def holding(noise, images):
    noise.allocate(4, images)
    noise.double().store(keys(range(images)))
    return noise


def supplied(noise, images):
    targets = keys(images)
    return noise.supply(Problem(keys(images, 0), targets, targets, 1), torch.Generator())


def test_a_queue_of_five():
    queue = holding(Queue(5), 3)
    queue.store(keys([3, 4, 5]))
    assert sorted(queue.rows().item.tolist()) == [1, 2, 3, 4, 5]


@given(st.integers(1, 12), st.lists(st.integers(1, 20), min_size=1, max_size=8))
def test_a_queue_holds_the_latest_keys_across_saving(size, batches):
    pushed, state = [], None
    for count in batches:
        queue = Queue(size)
        queue.allocate(4, 0)
        queue.double().load_state_dict(state or queue.state_dict())
        new = keys(range(len(pushed), len(pushed) + count))
        queue.store(new)
        pushed += new.z
        state = queue.state_dict()
    held = queue.rows()
    assert torch.equal(held.z[held.item.argsort()], torch.stack(pushed[-size:]))


@pytest.mark.parametrize("kind", [Queue, Bank])
@pytest.mark.parametrize("with_batch", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_an_images_own_older_entry_is_not_its_negative(kind, with_batch, fused):
    problem = supplied(holding(kind(9, with_batch=with_batch), 4), [0, 2])
    assert len(problem.noise) == (4 if kind is Queue else 9) + 2 * with_batch
    assert {0, 2} & set(problem.noise.item.tolist())
    expected = reference.mean(
        reference.one_anchor(
            reference.nce,
            query,
            [key],
            problem.noise.z[problem.noise.item != image],
            0.2,
            log_z=1.0,
        )
        for query, key, image in zip(problem.anchors.z, problem.targets.z, [0, 2], strict=True)
    )
    torch.testing.assert_close(NCE(0.2, 1.0, fused=fused).solve(problem), expected)


@pytest.mark.parametrize("kind", [Queue, Bank])
@pytest.mark.parametrize(
    ("with_batch", "momentum", "joined"),
    [(None, False, True), (None, True, False), (False, False, False), (True, True, True)],
)
def test_the_batch_joins_stale_noise_unless_told_otherwise(kind, with_batch, momentum, joined):
    noise = holding(kind(4, with_batch=with_batch), 4)
    noise.configure(momentum)
    assert len(supplied(noise, [0, 2]).noise) == 4 + 2 * joined


@pytest.mark.parametrize("kind", [Queue, Bank])
@pytest.mark.parametrize(("with_batch", "stored"), [(None, 2), (True, 16)])
def test_a_head_may_limit_the_stale_rows(kind, with_batch, stored):
    noise = holding(kind(16, with_batch=with_batch), 16)
    noise.configure(momentum=False, max_stale_ratio=0.25)
    assert len(supplied(noise, range(8)).noise) == 8 + stored


def test_a_weighted_bank_and_the_batch_are_one_mixture():
    weights = torch.tensor([1.0, 2.0, 3.0, 10.0], dtype=torch.float64)
    problem = supplied(holding(Bank(6, weights=weights, with_batch=True), 4), [1, 3])
    mixture = 2 / 8 * (1 / 4) + 6 / 8 * weights / 16
    for rows in (problem.targets, problem.noise):
        torch.testing.assert_close(rows.log_q.exp(), 4 * mixture[rows.item])


def test_a_bank_keeps_the_last_of_an_images_keys():
    bank, new = holding(Bank(momentum=0.0), 3), keys([1, 2, 1, 0, 2, 1])
    bank.store(new)
    torch.testing.assert_close(bank.z, new.z[[3, 5, 4]])


def test_a_bank_row_moves_with_momentum():
    bank, new = holding(Bank(momentum=0.8), 3), keys([1])
    expected = bank.z.clone()
    expected[1] = normalize(0.8 * expected[1] + 0.2 * new.z[0], dim=0)
    bank.store(new)
    torch.testing.assert_close(bank.z, expected)


def test_a_weighted_bank_draws_in_proportion_and_still_estimates_the_true_z():
    weights = torch.tensor([1.0, 2.0, 3.0, 10.0], dtype=torch.float64)
    bank = holding(Bank(100_000, weights=weights), 4)
    problem = supplied(bank, [1, 3])
    torch.testing.assert_close(
        problem.noise.item.bincount() / 1e5, weights.float() / 16, atol=0.01, rtol=0
    )
    torch.testing.assert_close(problem.targets.log_q.exp(), weights[[1, 3]] / 4)
    scores = problem.anchors.z @ problem.noise.z.T - problem.noise.log_q
    true_z = (problem.anchors.z @ bank.z.T).exp().mean(1)
    torch.testing.assert_close(scores.exp().mean(1), true_z, rtol=0.02, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Queue(0), "size"),
        (lambda: Bank(momentum=1), "momentum"),
        (lambda: Bank(weights=[1, 0]), "above 0"),
        (lambda: Bank(weights="missing.npy"), "missing.npy"),
        (lambda: Bank(weights=[1, 2]).allocate(4, 3), "3 training items"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(UserError, match=message):
        call()
