"""The objectives as float64 loops, written from the papers. Nothing here comes from the package.

Each takes one anchor's scores, cosine / T, as lists of scalar tensors.
"""

import math

import torch
from torch import exp, log


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def cosine(u, v):
    return (u * v).sum() / (u * u).sum().sqrt() / (v * v).sum().sqrt()


def infonce(positives, negatives, **_):
    denominator = sum(map(exp, positives + negatives))
    return mean(-log(exp(s) / denominator) for s in positives)


def decoupled(positives, negatives, **_):
    return mean(-log(exp(s) / sum(map(exp, negatives))) for s in positives)


def debiased(positives, negatives, temperature, prior=0.1, hardness=0.0, **_):
    weights = [exp(hardness * s) for s in negatives]
    hard = mean(w / mean(weights) * exp(s) for w, s in zip(weights, negatives, strict=True))
    g = (hard - prior * mean(map(exp, positives))) / (1 - prior)
    g = max(g, math.e ** (-1 / temperature))
    denominator = sum(map(exp, positives)) + len(negatives) * g
    return mean(-log(exp(s) / denominator) for s in positives)


def nce(positives, negatives, log_z, **_):
    def is_data(s):  # P_N is 1 relative to uniform; any other log_q is already in s
        return exp(s) / (exp(s) + len(negatives) * math.e**log_z)

    return -mean(log(is_data(s)) for s in positives) - sum(log(1 - is_data(s)) for s in negatives)


def nce_with_ratio(positives, negatives, log_z, noise_ratio, **_):
    def is_data(s):
        return exp(s) / (exp(s) + noise_ratio * math.e**log_z)

    noise = mean(log(1 - is_data(s)) for s in positives + negatives)
    return -mean(log(is_data(s)) for s in positives) - noise_ratio * noise


def sigmoid(positives, negatives, bias, **_):
    def pair(label, s):
        return log(1 + exp(-label * (s + bias)))

    return mean(pair(1, s) for s in positives) + sum(pair(-1, s) for s in negatives)


def negative_sampling(positives, negatives, **_):
    return sigmoid(positives, negatives, bias=0.0)


def over_views(objective, views, temperature, labels=None, **settings):
    """Every row of every view is an anchor."""
    labels = range(len(views[0])) if labels is None else labels
    rows = [(z, label) for view in views for z, label in zip(view, labels, strict=True)]
    losses = []
    for i, (anchor, own) in enumerate(rows):
        scored = [(cosine(anchor, z) / temperature, y) for j, (z, y) in enumerate(rows) if j != i]
        positives = [s for s, y in scored if y == own]
        negatives = [s for s, y in scored if y != own]
        if positives:
            losses.append(objective(positives, negatives, temperature=temperature, **settings))
    return mean(losses)


def one_anchor(objective, anchor, positives, negatives, temperature, **settings):
    scores = ([cosine(anchor, z) / temperature for z in rows] for rows in (positives, negatives))
    return objective(*scores, temperature=temperature, **settings)


def assert_same_value_and_gradient(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-10)
    expected = torch.autograd.grad(theirs, inputs, retain_graph=True)
    assert any(gradient.abs().max() > 1e-6 for gradient in expected)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), expected, rtol=1e-8, atol=1e-10)
