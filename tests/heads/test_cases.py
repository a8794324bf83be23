"""Values known in closed form, hard inputs, and the life of Z."""

import copy
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from contrastive.errors import UserError
from contrastive.heads import (
    NCE,
    Debiased,
    Decoupled,
    InfoNCE,
    NegativeSampling,
    Problem,
    Rows,
    Sigmoid,
)
from contrastive.heads.arguments import make_problem
from contrastive.heads.diagnostics import diagnose
from tests.reference import cosine, mean

E = torch.eye(6)
every_head = pytest.mark.parametrize(
    "kind", [InfoNCE, NCE, Decoupled, Debiased, Sigmoid, NegativeSampling]
)


def test_infonce_on_orthonormal_rows():
    assert InfoNCE(0.5)(E[:2], E[:2]).item() == pytest.approx(math.log(1 + 2 * math.exp(-2)))


def test_anchors_without_a_positive_are_left_out():
    loss = InfoNCE(1.0)(E[[0, 1, 1, 2]], labels=torch.tensor([0, 1, 1, 3]))
    assert loss.item() == pytest.approx(math.log(1 + 2 / math.e))


def test_nce_where_all_scores_are_zero():
    loss = NCE(log_z=0.0)(E[:1], E[1:2], noise=E[2:])
    assert loss.item() == pytest.approx(math.log(5) + 4 * math.log(1.25))


@every_head
@pytest.mark.parametrize("temperature", [0.01, 0.02])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [E[:2], torch.stack([E[0], -E[0]]), E[[0, 0]]])
def test_cold_and_half_precision(kind, temperature, dtype, rows):
    z = rows.to(dtype).clone().requires_grad_()
    loss = kind(temperature)(z, z)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert z.grad.isfinite().all()
    if kind is InfoNCE and not torch.equal(*rows):
        assert abs(loss.item()) < 1e-6


@every_head
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("value", [0.0, 1e-7])
@pytest.mark.parametrize("call", ["views", "noise", "paired"])
def test_a_row_of_zeros_has_a_finite_gradient(kind, dtype, value, call):
    z, head = torch.randn(2, 4, 6).to(dtype), kind(0.05)
    z[0, 0] = value
    z.requires_grad_()
    loss = head.paired(*z) if call == "paired" else head(*z, noise=E if call == "noise" else None)
    gradient = torch.autograd.grad(loss, z)[0]
    assert gradient.isfinite().all()
    assert value or gradient.abs().max() < 1e3


@pytest.mark.parametrize(
    "noise", [lambda d: d, torch.clone, lambda d: torch.cat([d, E]), lambda d: torch.cat([E, d])]
)
def test_keys_as_their_own_noise_are_warned_of(noise):
    query, key = torch.randn(2, 4, 6)
    with pytest.warns(UserWarning, match="its own negative.*paired") as warned:
        InfoNCE()(query, key, noise=noise(key))
    assert warned[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_other_noise_is_not_warned_of():
    query, key, noise = torch.randn(3, 4, 6)
    assert InfoNCE()(query, key, noise=noise) > 0


@every_head
def test_an_image_twice_in_a_batch_has_the_same_loss_on_both_engines(kind):
    ids = torch.tensor([0, 1, 0, 2])
    rows = Rows.cat([Rows.tag(torch.randn(4, 6), ids, ids, view) for view in (0, 1)])
    problem = Problem(rows, rows, rows, positives=1)
    torch.testing.assert_close(kind().solve(problem), kind(fused=False).solve(problem))


@every_head
def test_autocast_does_not_reach_the_head(kind):
    z, head = torch.randn(2, 8, 16), kind().eval()
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = head(*z)
    assert under_autocast == head(*z)


@every_head
@pytest.mark.parametrize("case", ["no positive", "no negative", "one image", "no noise"])
def test_nothing_to_contrast(kind, case):
    z, head = torch.randn(3, 4, requires_grad=True), kind()
    loss = {
        "no positive": lambda: head(z, labels=torch.arange(3)),
        "no negative": lambda: head(z, labels=torch.zeros(3, dtype=torch.long)),
        "one image": lambda: head(z[:1], z[1:2]),
        "no noise": lambda: head(z, z, noise=z[:0]),
    }[case]()
    loss.backward()
    assert loss == 0
    assert (z.grad == 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InfoNCE(0), "temperature"),
        (lambda: NCE(-0.1), "temperature"),
        (lambda: InfoNCE(math.nan), "temperature"),
        (lambda: NCE(log_z="frozen"), "log_z"),
        (lambda: Debiased(prior=1), "prior"),
        (lambda: InfoNCE()(E), "two or more views"),
        (lambda: InfoNCE()(E, E[:3]), r"\(6, 6\), \(3, 6\)"),
        (lambda: InfoNCE()(E, labels=torch.arange(2)), "6 integers"),
        (lambda: InfoNCE()(E, E, noise=E[:, :2]), r"\(K, 6\)"),
        (lambda: InfoNCE()(E, E, E, noise=E), "a query and a key"),
        (lambda: InfoNCE()(E, E, log_q=(E[0], E[0])), "pass noise="),
        (lambda: InfoNCE()(E, E, noise=E[:2], log_q=(E[0], E[0])), "log_q"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(UserError, match=message):
        call()


def true_log_z(query, noise, temperature):
    return mean((cosine(q, n) / temperature).exp() for q in query for n in noise).log().item()


@pytest.mark.parametrize("log_z", ["learned", "moving_average"])
@pytest.mark.parametrize("fused", [True, False])
def test_z_starts_from_the_first_training_batch_with_negatives(log_z, fused):
    head, (query, key, noise) = NCE(0.2, log_z, z_steps=0, fused=fused), torch.randn(3, 5, 4)
    head.eval()(query, key, noise=noise)
    head.train()(query[:1], key[:1])
    assert head.log_z == 0
    head(query, key, noise=noise)
    assert head.log_z.item() == pytest.approx(true_log_z(query, noise, 0.2), abs=1e-5)


def test_a_moving_z_follows_drifting_scores():
    head = NCE(0.2, "moving_average")
    for closeness in [*torch.linspace(0, 1, 30), *[1.0] * 70]:
        noise = (closeness * E[0] + (1 - closeness) * E[1]).expand(4, -1)
        head(E[:1], E[2:3], noise=noise)
    assert head.log_z.item() == pytest.approx(1 / 0.2, abs=0.01)


def test_a_loaded_z_is_not_started_again():
    head, fresh = NCE(z_steps=0), NCE(z_steps=0)
    head(*torch.randn(2, 5, 4))
    fresh.load_state_dict(head.state_dict())
    fresh(*torch.randn(2, 5, 4))
    assert fresh.log_z == head.log_z != 0


def test_the_gradient_uses_the_z_of_its_own_forward_pass():
    head = NCE(0.2, "moving_average", z_momentum=0.0, fused=False, tile_size=2)
    head(*torch.randn(2, 5, 4))
    still, z = copy.deepcopy(head).eval(), torch.randn(2, 5, 4, requires_grad=True)
    moving_loss = head(*z)
    assert head.log_z != still.log_z
    torch.testing.assert_close(*(torch.autograd.grad(x, z) for x in (moving_loss, still(*z))))


def test_the_two_sides_balance_where_z_is_best():
    head, z = NCE().double(), torch.randn(2, 16, 4, dtype=torch.float64)
    for _ in range(200):
        head.log_z.data -= torch.autograd.grad(head(*z), head.log_z)[0]
    measures = diagnose(head, make_problem(list(z), None, None, None))
    assert measures["head/positive_error"] == pytest.approx(measures["head/negative_error"])


def test_diagnostics_of_orthonormal_rows():
    measures = diagnose(InfoNCE(0.5), make_problem([E[:2], E[:2]], None, None, None))
    assert measures == pytest.approx(
        {
            "head/temperature": 0.5,
            "head/mi_ceiling": math.log(3),
            "head/mi_bound": math.log(3) - math.log(1 + 2 * math.exp(-2)),
            "similarity/positive": 1,
            "similarity/negative": 0,
            "similarity/positive_first": 1,
        }
    )
    assert "head/mi_bound" not in diagnose(InfoNCE(), make_problem([E, E, E], None, None, None))
    assert "head/mi_bound" not in diagnose(Decoupled(), make_problem([E, E], None, None, None))


@pytest.mark.parametrize("kind", [InfoNCE, NCE])
@pytest.mark.parametrize("fused", [True, False])
def test_the_whole_matrix_never_exists(kind, fused):
    sizes, saved = [], []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.extend(x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor))
            return result

    def keep(tensor):
        saved.append(tensor.numel())
        return tensor

    z = torch.randn(2, 1536, 4, requires_grad=True)
    with Watch(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        kind(fused=fused)(*z).backward()
    assert max(*sizes, sum(saved)) < 3072**2 / 8


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("start", [0.02, 0.01, 0.004])
def test_a_learned_temperature_stops_at_its_floor_and_leaves_it_again(start, fused):
    head, floor = Decoupled(start, learn_temperature=True, fused=fused), min(start, 0.01)
    optimizer, z = torch.optim.Adam(head.parameters(), 0.1), torch.eye(4)

    def train(keys):
        for _ in range(30):
            optimizer.zero_grad()
            head.paired(z, keys).backward()
            optimizer.step()
        return head.temperature.item()

    assert train(z) == pytest.approx(floor)  # every pair is right, so colder is better
    assert head.log_temperature_ratio.grad == 0
    assert train(z.roll(1, 0)) > 2 * floor


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("kind", [InfoNCE, NCE])
def test_the_temperature_can_be_set(kind, learned):
    head, z = kind(0.5, learn_temperature=learned).eval(), torch.randn(2, 6, 4)
    for value in (0.1, torch.tensor(0.011)):  # at the second, a plain sum of exp would overflow
        head.temperature = value
        torch.testing.assert_close(head(*z), kind(float(value)).eval()(*z))
    for value in (0, "cold", 0.001) if learned else (0, "cold"):
        with pytest.raises(UserError, match="temperature"):
            head.temperature = value
