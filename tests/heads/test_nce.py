"""NCE's noise ratio, each batch's own Z, and a learned Z that follows, against float64 loops."""

import copy
import math
from functools import partial
from itertools import pairwise

import pytest
import torch
from torch.nn.functional import normalize

from contrastive.errors import UserError
from contrastive.heads import NCE
from contrastive.heads.arguments import make_problem
from contrastive.heads.diagnostics import diagnose
from contrastive.noise import Bank, Queue
from tests import reference
from tests.heads import test_identity, test_paired
from tests.heads.test_formulas import ENGINES, every_engine, rows
from tests.heads.test_paired import CASES, OPTIONS
from tests.pairs.learners import inputs, make_learner
from tests.ranks import on_two_ranks
from tests.reference import assert_same_value_and_gradient, mean

RULES = {
    "both": {"noise_ratio": 50, "log_z": "batch"},
    "ratio": {"noise_ratio": 0.5, "log_z": "learned"},
    "batch": {"log_z": "batch"},
    "anchor": {"log_z": "anchor", "noise_ratio": 50},
    "anchor_without_ratio": {"log_z": "anchor"},
}
every_rule = pytest.mark.parametrize("rule", RULES)
either_estimate = pytest.mark.parametrize("rule", ["both", "anchor"])


def make(rule, engine):
    return NCE(0.3, **RULES[rule], **ENGINES[engine]).double().eval()


def by_loops(head, loops):
    """`loops(objective, settings)` goes over the anchors: once for Z, and once for the loss."""
    ratio, each = head.noise_ratio, []

    def record(positives, negatives, **_):
        each.append(mean(s.exp().item() for s in negatives + (positives if ratio else [])))
        return 0

    def with_its_own_z(positives, negatives, **given):
        record(positives, negatives)
        return objective(positives, negatives, log_z=math.log(each[-1]), **given)

    objective = reference.nce_with_ratio if ratio else reference.nce
    settings = {"temperature": head.temperature, "noise_ratio": ratio}
    if head._rule == "anchor":
        return loops(with_its_own_z, settings)
    loops(record, settings)
    learned = isinstance(head.log_z, torch.nn.Parameter)
    log_z = head.log_z if learned else torch.tensor(mean(each), dtype=torch.float64).log()
    return loops(objective, settings | {"log_z": log_z})


@every_rule
@every_engine
@pytest.mark.parametrize(("views", "labels"), [(2, None), (3, None), (2, [0, 1, 0, 2, 0])])
def test_views(rule, engine, views, labels):
    head, z = make(rule, engine), [rows(5) for _ in range(views)]
    expected = by_loops(head, lambda f, given: reference.over_views(f, z, labels=labels, **given))
    ours = head(*z, labels=labels and torch.tensor(labels))
    assert_same_value_and_gradient(ours, expected, [*z, *head.parameters()])


@every_rule
@every_engine
@pytest.mark.parametrize("case", CASES)
def test_pairs_with_ids_log_q_and_hard_negatives(rule, engine, case):
    head, z, options = make(rule, engine), [rows(6), rows(6)], dict(CASES[case])
    hard = {"negatives": rows(4)} if options.pop("hard", False) else {}
    expected = by_loops(head, lambda *how: test_paired.loops("nce", *how, *z, **hard, **options))
    assert_same_value_and_gradient(
        head.paired(*z, **hard, **options), expected, [*z, *hard.values(), *head.parameters()]
    )


@every_engine
@either_estimate
def test_one_tower_whose_directions_have_other_numbers_of_negatives(rule, engine):
    head, z = make(rule, engine), [rows(8), rows(8)]
    ids = test_identity.QUERIES, test_identity.KEYS, []
    expected = by_loops(head, partial(test_identity.loops, z=z, ids=ids, shared=True))
    assert_same_value_and_gradient(test_identity.paired(head, z, ids, shared_ids=True), expected, z)


@either_estimate
def test_spans(rule):
    head, z = make(rule, "fused"), rows(7)
    problem, cases = test_identity.frames(z, rows(7).detach())
    expected = by_loops(head, lambda f, s: mean(reference.one_anchor(f, *c, **s) for c in cases))
    assert_same_value_and_gradient(head.solve(problem), expected, [z])


@pytest.mark.parametrize("engine", ["plain", "fused_tiled"])
@pytest.mark.parametrize("with_batch", [False, True])
@pytest.mark.parametrize("kind", [Queue, Bank])
@either_estimate
def test_stored_noise(rule, engine, with_batch, kind):
    head = make(rule, engine)
    learner = make_learner(head, kind(20, with_batch=with_batch))
    for _ in range(3):
        learner.fill(*inputs(learner, range(8)))
    step = learner(*inputs(learner, range(8)), torch.Generator())

    def scores(anchor, others):
        log_q = [0] * len(others) if others.log_q is None else others.log_q
        return [anchor @ z / 0.3 - q for z, q in zip(others.z, log_q, strict=True)]

    def losses(problem, objective, settings):
        anchors, noise = problem.anchors, problem.noise
        for i, z in enumerate(anchors.z):
            item, partner = anchors.item[i], anchors.group[i]
            keys = anchors.group[anchors.item == item]
            is_own = (noise.group == -1) & torch.isin(noise.item, keys)
            others = noise[(noise.item != partner) & (noise.group != item) & ~is_own]
            yield objective(scores(z, problem.targets[i : i + 1]), scores(z, others), **settings)

    expected = by_loops(head, lambda *how: mean(mean(losses(p, *how)) for p in step.problems))
    assert_same_value_and_gradient(step.loss, expected, list(learner.parameters()))


@pytest.mark.parametrize("temperature", [0.1, 0.005])  # at the second, exp(score) overflows
@pytest.mark.parametrize("log_z", ["batch", "anchor"])
def test_float32_keeps_its_digits_over_several_tiles(log_z, temperature):
    z, ids = torch.randn(2, 601, 8), torch.arange(601)
    results = []
    for dtype, fused in ((torch.float32, True), (torch.float64, False)):
        head, x = NCE(temperature, log_z, noise_ratio=1024, fused=fused), z.to(dtype).clone()
        loss = head.paired(*x.requires_grad_(), query_ids=ids % 500, key_ids=ids // 3)
        results.append([loss, *torch.autograd.grad(loss, x)])
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("log_z", ["batch", "anchor"])
def test_the_gradient_approaches_the_likelihoods_as_the_ratio_grows(log_z, fused):
    z = [rows(9), rows(9)]
    scores = normalize(z[0]) @ normalize(z[1]).T / 0.3
    likelihood = scores.flatten().log_softmax(0).view(9, 9).diagonal().mean()  # over all pairs
    if log_z == "anchor":  # of the key given the query, and the other way round
        likelihood = (scores.log_softmax(0) + scores.log_softmax(1)).diagonal().mean() / 2
    target = torch.cat(torch.autograd.grad(-likelihood, z))

    def distance(ratio):
        loss = NCE(0.3, log_z, noise_ratio=ratio, fused=fused).paired(*z)
        return ((torch.cat(torch.autograd.grad(loss, z)) - target).norm() / target.norm()).item()

    distances = [distance(10**power) for power in range(7)]
    assert distances == sorted(distances, reverse=True)
    assert distances[0] > 0.1
    assert distances[-1] < 1e-4
    assert distances[-2] / distances[-1] == pytest.approx(10, rel=0.01)  # as 1 / ratio


@pytest.mark.parametrize("fused", [True, False])
def test_a_batchs_z_is_recorded_in_training_and_never_read(fused):
    head, z = NCE(0.3, "batch", noise_ratio=8, fused=fused), torch.randn(2, 5, 4)
    before = head.eval().paired(*z)
    assert head.log_z == 0
    assert head.train().paired(*z) == before
    assert head.paired(*z[:, :1]) == 0  # no negatives, and so no Z
    torch.testing.assert_close(
        head.log_z, (normalize(z[0]) @ normalize(z[1]).T / 0.3).exp().mean().log()
    )
    assert head.paired(*z) == before


@pytest.mark.parametrize("settings", [RULES["both"], RULES["anchor"], {"z_rate": 0.5}, {}])
def test_a_step_reads_no_value_on_the_host(settings):
    head = NCE(**settings)
    head.paired(*torch.randn(2, 5, 4))
    z = torch.empty(2, 5, 4, device="meta", requires_grad=True)
    assert torch.autograd.grad(head.to("meta").paired(*z), z)[0].shape == z.shape


def best_log_z(z, ratio):
    """Where the loops' loss is least, by a ternary search."""
    low, high = -15.0, 15.0
    objective = reference.nce_with_ratio if ratio else reference.nce
    loss = partial(reference.over_views, objective, z, 0.2, noise_ratio=ratio)
    for _ in range(25):
        a, b = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, b) if loss(log_z=a) < loss(log_z=b) else (a, high)
    return (low + high) / 2


@pytest.mark.parametrize("engine", ["plain_tiled", "fused"])
@pytest.mark.parametrize("ratio", [None, 64])
def test_a_learned_z_starts_at_its_best_and_follows_at_its_own_rate(engine, ratio):
    first = torch.randn(2, 4, 16, dtype=torch.float64)
    later = first + 3  # all cosines rise
    settings = {"noise_ratio": ratio, "z_start": "best", **ENGINES[engine]}
    head, by_optimiser = NCE(z_rate=0.5, **settings), NCE(z_steps=0, **settings)
    start, end = best_log_z(first, ratio), best_log_z(later, ratio)
    for each in (head, by_optimiser):
        each(*first)
        assert each.log_z.item() == pytest.approx(start, abs=0.01)
    assert end > start + 3
    for _ in range(25):
        head(*later)
    assert head.log_z.item() == pytest.approx(end, abs=0.01)
    assert not list(head.parameters())
    measures = diagnose(head, make_problem(list(later), None, None, None))
    assert measures["head/positive_error"] == pytest.approx(measures["head/negative_error"], 0.01)


@every_engine
def test_the_default_is_the_textbook_loss_and_its_z_is_trained(engine):
    head, (query, key, noise) = NCE(0.2, **ENGINES[engine]).double(), (rows(5), rows(5), rows(7))

    def textbook(log_z):
        """Gutmann and Hyvarinen's: P(data | x) = p / (p + k), with p = exp(s) / Z and k = 7."""
        q = normalize(query)
        data = ((q * normalize(key)).sum(1) / 0.2 - log_z).exp()
        drawn = (q @ normalize(noise).T / 0.2 - log_z).exp()
        return -((data / (data + 7)).log() + (7 / (drawn + 7)).log().sum(1)).mean()

    head(*torch.randn(2, 5, 4, dtype=torch.float64) + 3)  # Z starts where all cosines are high
    losses = [textbook(head.log_z).item()]
    for _ in range(25):
        losses.append((loss := head(query, key, noise=noise)).item())
        assert_same_value_and_gradient(loss, textbook(head.log_z), [query, key, noise, head.log_z])
    assert all(later <= earlier + 1e-12 for earlier, later in pairwise(losses))
    assert losses[-1] < losses[0] - 0.1
    assert torch.autograd.grad(textbook(head.log_z), head.log_z)[0].abs() < 1e-3


@pytest.mark.parametrize("ratio", [None, 9])
@pytest.mark.parametrize("case", [*CASES, "views"])
def test_the_engines_take_the_same_steps_in_z(case, ratio):
    z, options, reached = [rows(6), rows(6)], dict(CASES.get(case, {})), []
    hard = {"negatives": rows(4)} if options.pop("hard", False) else {}
    for engine in ENGINES.values():
        head = NCE(0.3, noise_ratio=ratio, **engine).double()
        loss = head(*z) if case == "views" else head.paired(*z, **hard, **options)
        reached.append([head.log_z, loss, *torch.autograd.grad(loss, z)])
        torch.testing.assert_close(reached[-1], reached[0])


def test_moving_z_leaves_the_gradient_of_the_step_alone():
    head, z = NCE(z_rate=1, fused=False, tile_size=2), torch.randn(2, 5, 4, requires_grad=True)
    head(*torch.randn(2, 5, 4))
    still = copy.deepcopy(head).eval()
    loss = head(*z)
    assert head.log_z != still.log_z
    torch.testing.assert_close(*(torch.autograd.grad(x, z) for x in (loss, still(*z))))


@pytest.mark.parametrize(
    "settings",
    [
        {"noise_ratio": 0},
        {"noise_ratio": "k"},
        {"z_start": 1},
        {"z_rate": 2},
        {"z_steps": -1},
        {"log_z": "each"},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))} must be"):
        NCE(**settings)


def test_auto_raises_the_ratio_only_for_each_batchs_z():
    ratios = [NCE(log_z=rule, noise_ratio="auto").noise_ratio for rule in ("batch", "learned", 1.0)]
    assert ratios == [1024, None, None]


def steps(rank=None, folder=None):
    """Two training steps of each head, on one of two ranks or on the whole batch."""

    def own(values):
        return values if rank is None else values.chunk(2)[rank]

    options = {name: own(values) for name, values in OPTIONS.items()}
    options["log_q"] = torch.cat([own(part) for part in OPTIONS["log_q"].split(6)])
    results = []
    for engine in ("plain", "fused_tiled"):
        own_rate = {"noise_ratio": 9, "z_start": "best", "z_rate": 0.5}
        for settings in (RULES["both"], own_rate, {}):
            head, z = NCE(0.3, **settings, **ENGINES[engine]).double(), test_paired.inputs()
            query, key, hard = map(own, z)
            for sign in (1, -1):
                loss = head.paired(sign * query, key, negatives=hard, gather=True, **options)
                results += [loss.detach(), head.log_z.clone(), *torch.autograd.grad(loss, z)]
    return results


def test_two_processes_equal_one(tmp_path):
    first, second = on_two_ranks(steps, tmp_path)
    torch.testing.assert_close([(a + b) / 2 for a, b in zip(first, second, strict=True)], steps())
    assert first[1::5] == second[1::5]  # log Z


@every_engine
def test_z_catches_up_within_one_batch_where_all_scores_jump(engine):
    head, first = NCE(0.1, **ENGINES[engine]).double(), torch.randn(2, 8, 16, dtype=torch.float64)
    head(*first)
    start = head.log_z.item()
    head(*(later := first + 3))
    measures = diagnose(head, make_problem(list(later), None, None, None))
    assert head.log_z > start + 3
    assert measures["head/positive_error"] == pytest.approx(measures["head/negative_error"], 0.2)
