"""`Head.paired` against float64 loops, on both engines and on two processes."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy, logsigmoid, normalize

from contrastive.errors import UserError
from contrastive.heads import NCE, InfoNCE, Rows, Sigmoid, paired_problem
from contrastive.heads.diagnostics import diagnose
from contrastive.noise import Queue
from tests.heads.test_formulas import HEADS, every_engine, every_head, make, rows
from tests.ranks import on_two_ranks
from tests.reference import assert_same_value_and_gradient, cosine, mean

E = torch.eye(6)
BIG = 2**62  # ids may be hashes
OPTIONS = {
    "query_ids": torch.tensor([3, -9, 3, 4, 7, 4]),
    "key_ids": torch.tensor([BIG, 5, 8, BIG, 0, BIG]),
    "negative_ids": torch.tensor([5, 1, BIG, 2]),
    "log_q": torch.linspace(-1, 2, 10, dtype=torch.float64),
    "query_log_q": torch.linspace(0.5, -2, 6, dtype=torch.float64),
}
CASES = {
    "plain": {},
    "ids": {name: OPTIONS[name] for name in ("query_ids", "key_ids")},
    "log_q": {"log_q": OPTIONS["log_q"][:6], "key_ids": OPTIONS["key_ids"]},
    "one_way": {"symmetric": False, "log_q": OPTIONS["log_q"][:6], "hard": True},
    "all": OPTIONS | {"hard": True},
}


def loops(name, objective, settings, query, key, negatives=(), symmetric=True, **given):
    n, t = len(query), settings["temperature"]
    u, v = (given.get(ids, range(n)) for ids in ("query_ids", "key_ids"))
    hard_ids = given.get("negative_ids", [math.nan] * len(negatives))
    corrects = name not in ("sigmoid", "negative_sampling")

    def direction(anchors, targets, hard, log_q):
        log_q = [*(log_q if corrects else []), *[0] * (n + len(hard))]
        for i, anchor in enumerate(anchors):
            s = [cosine(anchor, z) / t - log_q[j] for j, z in enumerate([*targets, *hard])]
            noise = [s[j] for j in range(n) if u[j] != u[i] and v[j] != v[i]]
            own = [v[j] for j in range(n) if u[j] == u[i]]
            noise += [s[n + j] for j in range(len(hard)) if hard_ids[j] not in own]
            yield objective([s[i]], noise, **settings)

    forward = mean(direction(query, key, negatives, given.get("log_q", [])))
    if not symmetric:
        return forward
    return (forward + mean(direction(key, query, [], given.get("query_log_q", [])))) / 2


@every_head
@every_engine
@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient(name, engine, case):
    head, objective, settings = make(name, engine)
    z, options = [rows(6), rows(6)], dict(CASES[case])
    hard = {"negatives": rows(4)} if options.pop("hard", False) else {}
    assert_same_value_and_gradient(
        head.paired(*z, **hard, **options),
        loops(name, objective, settings, *z, **hard, **options),
        [*z, *hard.values(), *head.parameters()],
    )


def test_infonce_is_clips_loss_and_sigmoid_is_siglips():
    z = [rows(9), rows(9)]
    logits, own = normalize(z[0]) @ normalize(z[1]).T / 0.1, torch.arange(9)
    clip = (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2
    assert_same_value_and_gradient(InfoNCE(0.1).paired(*z), clip, z)
    logits = normalize(z[0]) @ normalize(z[1]).T / 0.1
    siglip = -logsigmoid((2 * torch.eye(9) - 1) * (logits - 10)).sum() / 9
    assert_same_value_and_gradient(Sigmoid(0.1, -10).double().paired(*z), siglip, z)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("q", "softmax"), [([0.9, 0.1], 0.1), ([0.1, 0.9], 0.9)])
def test_log_q_is_subtracted(fused, q, softmax):
    loss = InfoNCE(fused=fused).paired(
        E[:1], E[1:2], negatives=E[2:3], symmetric=False, log_q=torch.tensor(q).log()
    )
    assert math.exp(-loss) == pytest.approx(softmax, abs=1e-6)


@pytest.mark.parametrize("fused", [True, False])
def test_a_key_with_the_positives_id_is_no_negative(fused):
    cosines, ids = torch.tensor([1.0, 2, 3, 4]) / 4, torch.tensor([7, 5, 7, 8])
    keys = torch.stack([cosines, (1 - cosines**2).sqrt()], 1)
    others = [0, 1, 3]
    loss = InfoNCE(0.25, fused=fused).paired(
        E[:1, :2],
        keys[2:3],
        symmetric=False,
        key_ids=ids[2:3],
        negatives=keys[others],
        negative_ids=ids[others],
    )
    assert math.exp(-loss) == pytest.approx(0.245, abs=5e-4)


def test_hard_negatives_may_come_by_query():
    query, key, hard = rows(3), rows(3), rows(6)
    by_query = InfoNCE().paired(query, key, negatives=hard.view(3, 2, 4))
    assert by_query == InfoNCE().paired(query, key, negatives=hard)


@pytest.mark.parametrize("fused", [True, False])
def test_pairs_of_one_key_have_nothing_to_contrast(fused):
    query = rows(3)
    loss = NCE(fused=fused).paired(query, rows(3), key_ids=torch.zeros(3, dtype=torch.long))
    assert loss == 0
    assert not torch.autograd.grad(loss, query)[0].any()


@pytest.mark.parametrize("fused", [True, False])
def test_queued_rows_of_the_same_query_or_key_are_no_negatives(fused):
    queue = Queue(4, with_batch=False)
    queue.allocate(6, 10)
    queue.store(Rows.tag(E[[0, 0, 1, 2]], torch.tensor([1, 2, 3, 4]), torch.arange(6, 10), 1))
    query_id, key_id = torch.tensor([1]), torch.tensor([7])
    sides = Rows.tag(E[:1], key_id, query_id, 0), Rows.tag(E[:1], query_id, key_id, 1)
    problem, head = queue.supply(paired_problem(*sides), None), InfoNCE(1.0, fused=fused)
    assert head.solve(problem).item() == pytest.approx(math.log(1 + 2 / math.e))
    assert diagnose(head, problem)["similarity/positive_first"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": E[:3]}, r"\(6, 6\) and \(3, 6\)"),
        ({"negatives": E[:, :2]}, r"\(K, 6\)"),
        ({"key_ids": E[0]}, "key_ids must be a tensor of integers"),
        ({"query_ids": list("abcdef")}, "query_ids .* a list"),
        ({"log_q": E[0, :2], "negatives": E}, r"log_q .* \(6,\) or \(12,\)"),
        ({"negatives": E, "negative_ids": torch.arange(6)}, "pass key_ids="),
        ({"negative_ids": torch.arange(6)}, "pass negatives="),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(UserError, match=message):
        InfoNCE().paired(**{"query": E, "key": E} | options)


def inputs():
    torch.manual_seed(1)
    return rows(6), rows(6), rows(4)


def one_rank(rank, folder):
    own = {name: values.chunk(2)[rank] for name, values in OPTIONS.items()}
    own["log_q"] = torch.cat([part.chunk(2)[rank] for part in OPTIONS["log_q"].split(6)])
    results = {}
    for name in HEADS:
        for engine in ("plain", "fused_tiled"):
            for case, options in {"plain": {}, "all": own}.items():
                head, z = make(name, engine)[0], inputs()
                query, key, hard = (part.chunk(2)[rank] for part in z)
                loss = head.paired(query, key, negatives=hard, gather=True, **options)
                gradients = torch.autograd.grad(loss, [*z, *head.parameters()])
                results[name, engine, case] = [loss.detach(), *gradients]
    return results


def test_two_processes_average_to_the_loops(tmp_path):
    first, second = on_two_ranks(one_rank, tmp_path)
    for (name, engine, case), results in first.items():
        (head, objective, settings), z = make(name, engine), inputs()
        loss = loops(name, objective, settings, *z, **(OPTIONS if case == "all" else {}))
        expected = [loss, *torch.autograd.grad(loss, [*z, *head.parameters()])]
        ours = [(a + b) / 2 for a, b in zip(results, second[name, engine, case], strict=True)]
        torch.testing.assert_close(ours, expected, rtol=1e-8, atol=1e-10)
