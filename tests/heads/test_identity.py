"""Rows that must not be negatives: a query's other keys, an item itself, and rows near in time."""

import math
from dataclasses import replace

import pytest
import torch

from contrastive.errors import UserError
from contrastive.heads import NCE, InfoNCE, Problem, Rows
from contrastive.heads.diagnostics import diagnose
from contrastive.heads.fused import Scores
from contrastive.methods.embeddings import Embeddings
from contrastive.methods.paired import Paired
from contrastive.noise import Bank, InBatch, Queue
from tests.heads.test_formulas import every_engine, every_head, make, rows
from tests.ranks import on_two_ranks
from tests.reference import assert_same_value_and_gradient, cosine, mean, one_anchor

A, B, C, D, P, Q, R = range(7)
# Two queries own Q, one pair comes twice, one is reversed, and one joins an item with itself.
QUERIES, KEYS = [A, A, C, D, B, Q, A, P], [P, Q, R, Q, A, B, Q, P]
HARD = [Q, A, B, P, Q, 9]
engines = pytest.mark.parametrize("engine", ["plain_tiled", "fused", "fused_tiled"])


def loops(objective, settings, z, ids, shared, stored=((), ())):
    """Both directions. `stored` has each direction's further (z, item, the item's partner)."""
    queries, keys, hard = ids
    pairs = set(zip(queries, keys, strict=True))
    if shared:
        pairs |= {(k, q) for q, k in pairs} | {(q, q) for q in queries}

    def direction(side, own, other):
        candidates = [*zip(z[1 - side], other, own, strict=True), *stored[side]]
        for i, anchor in enumerate(z[side]):
            noise = [
                row
                for row, item, partner in candidates
                if item != other[i] and partner != own[i] and not (shared and item == own[i])
            ]
            if side == 0:
                noise += [z[2][j] for j, item in enumerate(hard) if (own[i], item) not in pairs]
            if noise:
                yield one_anchor(objective, anchor, [z[1 - side][i]], noise, **settings)

    return (mean(direction(0, queries, keys)) + mean(direction(1, keys, queries))) / 2


def paired(head, z, ids, **options):
    queries, keys, hard = (torch.tensor(part, dtype=torch.long) * 2**58 for part in ids)
    if len(hard):
        options |= {"negatives": z[2], "negative_ids": hard}
    return head.paired(*z[:2], query_ids=queries, key_ids=keys, **options)


def supplied(pairing, z, ids, noises=None):
    queries, keys, hard = (torch.tensor(part, dtype=torch.long) for part in ids)
    tags = [(keys, queries), (queries, keys), (torch.full_like(hard, -1), hard)]
    embeddings = Embeddings(range(len(z)), range(2), keys, queries, z.__getitem__, None, tags=tags)
    noises = noises or [InBatch()] * 2
    return pairing.supply(pairing(embeddings, noises[0]), embeddings, noises, torch.Generator())


@every_head
@engines
@pytest.mark.parametrize(("shared", "hard"), [(False, HARD), (True, HARD), (True, [])])
def test_paired_equals_the_loops(name, engine, shared, hard):
    head, objective, settings = make(name, engine)
    ids = QUERIES, KEYS, hard
    z = [rows(len(part)) for part in ids if part]
    assert_same_value_and_gradient(
        paired(head, z, ids, shared_ids=shared),
        loops(objective, settings, z, ids, shared),
        [*z, *head.parameters()],
    )


@pytest.mark.parametrize("shared", [False, True])
def test_the_fast_engine_counts_the_negatives_that_the_masks_mark(shared):
    pairing = Paired()
    pairing.shared_ids = shared
    for _ in range(40):
        ids = [(torch.randint(6, (n,)) + 2**47).tolist() for n in (7, 7, 5)]
        for problem in supplied(pairing, [rows(7), rows(7), rows(5)], ids):
            negative = problem.masks(problem.anchors, problem.candidates())[1]
            scores = Scores.of([problem], 1.0, None)
            assert torch.equal(scores.k.long() * scores.has_negative, negative.sum(1))


@pytest.mark.parametrize("fused", [True, False])
def test_a_hard_negative_does_not_count_against_a_query_that_owns_it(fused):
    eye, ids = torch.eye(7), ([A, A, C], [P, Q, R], [Q])
    loss = paired(InfoNCE(fused=fused), [eye[part] for part in ids], ids, symmetric=False)
    assert loss.item() == pytest.approx((2 * math.log(2) + math.log(4)) / 3)  # all scores are 0


def test_with_one_tower_an_item_is_not_its_own_negative():
    ids = [A, B, C, D], [B, A, D, C], []
    pairing = Paired()
    pairing.share_items(torch.tensor(ids[0]), torch.tensor(ids[1]))
    ideal = torch.eye(2)[[0, 0, 1, 1]]
    problems = supplied(pairing, [ideal, ideal], (range(4), range(4), []))
    assert InfoNCE(1.0).solve_all(problems).item() == pytest.approx(math.log(1 + 2 / math.e))
    assert diagnose(InfoNCE(), problems[0])["similarity/positive_first"] == 1
    assert Scores.of(problems, 1.0, None) is not None  # both directions still share their scores
    assert not pairing.state_dict()


def test_shared_ids_need_both_sides():
    with pytest.raises(UserError, match="pass query_ids= and key_ids="):
        InfoNCE().paired(rows(2), rows(2), key_ids=torch.arange(2), shared_ids=True)
    with pytest.raises(UserError, match="both columns"):
        Paired().share_items(torch.arange(2), None)


@engines
@pytest.mark.parametrize("kind", [Queue, Bank])
def test_columns_with_their_own_numbers_and_stored_noise(engine, kind):
    head, objective, settings = make("nce", engine)
    tables = torch.tensor([A, C, D, B, Q, P, A]), torch.tensor([P, Q, R, A, B, 9, Q])
    own = [0, 6, 1, 2, 3, 4, 0, 5], [0, 1, 2, 6, 3, 4, 1, 0], [1, 3, 4, 0, 6, 5]
    pairing, z = Paired(), [rows(8), rows(8), rows(6)]
    pairing.share_items(*tables)
    noises, stored = [kind(7, with_batch=True) for _ in range(2)], []
    same_draws = torch.Generator()
    for side, noise in enumerate(noises):
        noise.allocate(4, 7)
        noise.double().store(Rows.tag(rows(7).detach(), torch.randperm(7), torch.arange(7), 0))
        nobody = Rows.tag(rows(1), torch.zeros(1).long(), torch.zeros(1).long(), 0)[:0]
        drawn = noise.supply(Problem(nobody, nobody, nobody, 1), same_draws).noise
        items, partners = tables[1 - side][drawn.item], tables[side][drawn.group]
        stored.append(list(zip(drawn.z, items.tolist(), partners.tolist(), strict=True)))
    assert_same_value_and_gradient(
        head.solve_all(supplied(pairing, z, own, noises)),
        loops(objective, settings, z, (QUERIES, KEYS, HARD), True, stored),
        [*z, *head.parameters()],
    )


@pytest.mark.parametrize("fused", [True, False])
def test_no_value_is_read_on_the_host(fused):
    z = [torch.empty(n, 4, device="meta", requires_grad=True) for n in (8, 8, 6)]
    loss = paired(InfoNCE(fused=fused), z, (QUERIES, KEYS, HARD), shared_ids=True)
    assert torch.autograd.grad(loss, z)[2].shape == (6, 4)


def inputs():
    torch.manual_seed(2)
    return [rows(8), rows(8), rows(6)]


def one_rank(rank, folder):
    results = {}
    for engine in ("plain", "fused_tiled"):
        for shared in (False, True):
            for way, cut in {"head": 3, "pairing": 1}.items():
                head, z, pairing = make("nce", engine)[0], inputs(), Paired()
                pairing.shared_ids = shared
                mine = [slice(n, None) if rank else slice(n) for n in (4, 4, cut)]
                own = [part[at] for part, at in zip(z, mine, strict=True)]
                ids = [part[at] for part, at in zip((QUERIES, KEYS, HARD), mine, strict=True)]
                if way == "head":
                    loss = paired(head, own, ids, gather=True, shared_ids=shared)
                else:
                    loss = head.solve_all(supplied(pairing, own, ids))
                results[engine, shared, way] = [loss.detach(), *torch.autograd.grad(loss, z)]
    return results


def test_two_processes_know_each_others_pairs(tmp_path):
    first, second = on_two_ranks(one_rank, tmp_path)
    for case, results in first.items():
        (_, objective, settings), z = make("nce", case[0]), inputs()
        loss = loops(objective, settings, z, (QUERIES, KEYS, HARD), case[1])
        ours = [(a + b) / 2 for a, b in zip(results, second[case], strict=True)]
        torch.testing.assert_close(ours, [loss, *torch.autograd.grad(loss, z)])


SPANS = torch.tensor([[0, 1], [0, 2], [1, 3], [2, 3], [4, 5], [4, 5], [6, 6]])  # three recordings


def frames(z, queued):
    """A problem of one view of each frame with a queue, and each anchor's rows by a loop."""
    at = torch.arange(7)
    tagged, queue = Rows.tag(z, at, at, 0), Queue(7, with_batch=True)
    queue.allocate(4, 7)
    queue.double().store(Rows.tag(queued, at, at, 0))
    problem = replace(Problem(tagged, tagged, tagged, None), spans=SPANS)
    cases = []
    for g, (first, last) in enumerate(SPANS.tolist()):
        near = range(first, last + 1)
        far = [part[h] for part in (z, queued) for h in range(7) if h not in near]
        cases += [(z[g], [z[h] for h in near if h != g], far)] * (len(near) > 1)
    return queue.supply(problem, torch.Generator()), cases


@every_head
@every_engine
def test_rows_near_in_time_are_positives_and_never_negatives(name, engine):
    head, objective, settings = make(name, engine)
    z = rows(7)
    problem, cases = frames(z, rows(7).detach())
    expected = mean(one_anchor(objective, *case, **settings) for case in cases)
    assert_same_value_and_gradient(head.solve(problem), expected, [z, *head.parameters()])


def test_z_and_the_diagnostics_obey_spans():
    problem, cases = frames(rows(7).detach(), rows(7).detach())
    head = NCE(0.5, log_z="moving_average").double()
    head.prepare([problem])
    head.update([problem])
    far = [torch.stack([cosine(anchor, z) for z in noise]) for anchor, _, noise in cases]
    log_z = mean((cosines / 0.5).exp().mean() for cosines in far).log()
    torch.testing.assert_close(head.log_z, log_z)
    negative = mean(cosines.mean() for cosines in far).item()
    assert diagnose(head, problem)["similarity/negative"] == pytest.approx(negative)
