"""The experiments and figures of docs/theory.md. Run: python docs/figures/theory.py"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import Normal

from contrastive import InfoNCE
from contrastive.density import nce_loss

COLOURS = ["#2f62c9", "#d9772b", "#1a7f56"]
GREY: dict[str, Any] = {"color": "#667080", "linestyle": "--", "linewidth": 1}
TRUE_LOG_Z = math.log(2 * math.pi) / 2  # of s(x) = -x^2 / 2


def free_z(objective: str, steps: int = 100, k: int = 10) -> list[float]:
    """(a) log Z under gradient descent, with s(x) = -x^2 / 2 and standard normal data."""
    noise = Normal(0.0, 2.0)
    data, samples = torch.randn(5000), noise.sample((5000, k))
    log_z = torch.tensor(3.0, requires_grad=True)
    optimizer = torch.optim.SGD([log_z], lr=0.1)
    path = []
    for _ in range(steps):
        path.append(log_z.item())
        if objective == "nce":
            loss = nce_loss(*(-(x**2) / 2 - log_z - noise.log_prob(x) for x in (data, samples)))
        else:
            loss = -(-(data**2) / 2 - log_z).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return path


def gradient_gap(k: int) -> float:
    """(b) The relative distance of NCE's gradient from maximum likelihood's, on four states."""
    s = torch.tensor([1.0, 0.0, -1.0, 0.0], dtype=torch.float64, requires_grad=True)
    # Each state appears exactly as often as its probability says, so the means are expectations.
    data = torch.arange(4).repeat_interleave(torch.tensor([2, 4, 6, 8]))
    noise = torch.arange(len(data) * k).view(-1, k) % 4
    log_ratio = s - s.logsumexp(0).detach() - math.log(1 / 4)
    (nce,) = torch.autograd.grad(nce_loss(log_ratio[data], log_ratio[noise]), s)
    (likelihood,) = torch.autograd.grad(-s.log_softmax(0)[data].mean(), s)
    return ((nce - likelihood).norm() / likelihood.norm()).item()


def parameter_error(k: int, noise_spread: float, rows: int = 400, fits: int = 200) -> float:
    """(c) NCE's mean squared error in log p = a x^2 + b x + c, over maximum likelihood's."""
    torch.manual_seed(0)  # every setting gets the same data
    data = torch.randn(fits, rows, 1, dtype=torch.float64)
    samples = noise_spread * torch.randn(fits, rows, k, dtype=torch.float64)
    log_q = [Normal(0.0, noise_spread).log_prob(x) for x in (data, samples)]
    truth = torch.tensor([-0.5, 0.0, -TRUE_LOG_Z], dtype=torch.float64)[:, None, None, None]
    fitted = truth.repeat(1, fits, 1, 1).requires_grad_()
    optimizer = torch.optim.LBFGS([fitted], max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        a, b, c = fitted
        at_data, at_noise = (
            (a * x + b) * x + c - q for x, q in zip((data, samples), log_q, strict=True)
        )
        loss = fits * nce_loss(at_data.flatten(), at_noise.flatten(0, 1))
        loss.backward()
        return loss

    optimizer.step(closure)
    mean, variance = data.mean(1, keepdim=True), data.var(1, correction=0, keepdim=True)
    constant = Normal(mean, variance.sqrt()).log_prob(torch.zeros(()))
    likelihood = torch.stack([-0.5 / variance, mean / variance, constant])
    return ((fitted - truth).square().sum() / (likelihood - truth).square().sum()).item()


def conditional_errors(k: int, rows: int = 200, fits: int = 100) -> tuple[float, float]:
    """(c) NCE's and InfoNCE's mean squared error in p(y | x), over maximum likelihood's.

    x and y are standard normal with a correlation of 0.8. The score is a x y + b y^2 + c x^2 + d,
    the error is that of (a, b), and the noise is y's marginal.
    """
    torch.manual_seed(0)  # every k gets the same data
    x, residual = torch.randn(2, fits, rows, 1, dtype=torch.float64)
    y = 0.8 * x + 0.6 * residual
    candidates = torch.cat([y, torch.randn(fits, rows, k, dtype=torch.float64)], 2)
    products, squares = x * candidates, candidates**2

    def coefficients(slope: Tensor, variance: Tensor) -> Tensor:
        return torch.stack([slope / variance, (1 - 1 / variance) / 2])

    truth = coefficients(*torch.tensor([0.8, 0.36], dtype=torch.float64).view(2, 1, 1, 1))

    def error(loss_of: Callable[[Tensor], Tensor]) -> Tensor:
        fitted = torch.zeros(4, fits, 1, 1, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([fitted], max_iter=60, line_search_fn="strong_wolfe")

        def closure() -> Tensor:
            optimizer.zero_grad()
            a, b, c, d = fitted
            loss = fits * loss_of((a * products + b * squares + (c * x**2 + d)).flatten(0, 1))
            loss.backward()
            return loss

        optimizer.step(closure)
        return (fitted.detach()[:2] - truth).square().sum()

    slope = (x * y).sum(1, keepdim=True) / (x * x).sum(1, keepdim=True)
    likelihood = coefficients(slope, (y - slope * x).square().mean(1, keepdim=True))
    least = (likelihood - truth).square().sum()
    nce = error(lambda s: nce_loss(s[:, 0], s[:, 1:]))
    infonce = error(lambda s: -s.log_softmax(1)[:, 0].mean())
    return (nce / least).item(), (infonce / least).item()


def information_estimate(information: float, k: int, pairs: int = 8192, width: int = 20) -> float:
    """(d) log(k + 1) - InfoNCE with ideal scores, on Gaussians that share `information` nats."""
    correlation = math.sqrt(1 - math.exp(-2 * information / width))
    spread = math.sqrt(1 - correlation**2)
    x = torch.randn(pairs // (k + 1), k + 1, width)
    y = correlation * x + spread * torch.randn_like(x)
    # log p(y | x) - log p(y), less a constant that cancels
    scores = (y.square().sum(2)[:, None] - torch.cdist(correlation * x, y) ** 2 / spread**2) / 2
    positive = torch.eye(k + 1, dtype=torch.bool).repeat(len(x), 1)
    loss = InfoNCE().loss(scores.flatten(0, 1), positive, ~positive).mean()
    return math.log(k + 1) - loss.item()


def draw_free_z(axes: Axes) -> None:
    axes.plot(free_z("nce"), label="NCE")
    axes.plot(free_z("likelihood"), label="maximum likelihood")
    axes.axhline(TRUE_LOG_Z, label="true log Z", **GREY)
    axes.set(xlabel="step", ylabel="log Z")


def draw_gradient(axes: Axes) -> None:
    ks = [1, 3, 10, 30, 100, 300, 1000]
    axes.loglog(ks, [gradient_gap(k) for k in ks], "o-", label="NCE against maximum likelihood")
    axes.loglog(ks, [1 / k for k in ks], label="1 / k", **GREY)
    axes.set(xlabel="k", ylabel="relative distance between gradients")


def draw_error_by_k(axes: Axes) -> None:
    ks = [1, 2, 4, 8, 16, 32]
    for spread, name in {1: "the data's spread", 2: "twice as wide", 0.5: "half as wide"}.items():
        axes.loglog(ks, [parameter_error(k, spread) for k in ks], "o-", label=f"noise: {name}")
    _label_errors(axes, "k", ks)


def draw_error_by_noise(axes: Axes) -> None:
    spreads = [0.25, 0.5, 1, 2, 4, 8, 16]
    for k in (1, 10):
        axes.loglog(spreads, [parameter_error(k, s) for s in spreads], "o-", label=f"k = {k}")
    _label_errors(axes, "the noise's standard deviation (the data's is 1)", spreads)


def draw_information(axes: Axes) -> None:
    truths = [step / 2 for step in range(25)]
    for k, colour in zip((7, 63, 511), COLOURS, strict=True):
        axes.plot(truths, [information_estimate(truth, k) for truth in truths], label=f"k = {k}")
        axes.hlines(math.log(k + 1), 4, truths[-1], colour, ":", linewidth=1)
    axes.plot([0, 6], [0, 6], label="truth", **GREY)
    axes.set(xlabel="true mutual information (nats)", ylabel="log(k + 1) - loss")


def _label_errors(axes: Axes, name: str, ticks: list[int] | list[float]) -> None:
    axes.axhline(1, label="maximum likelihood", **GREY)
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    low, high = axes.get_ylim()
    heights = [y for y in (1, 2, 3, 5, 10, 30, 100) if low <= y <= high]
    axes.set_yticks(heights, map(str, heights))
    axes.set(xlabel=name, ylabel="relative squared error")


def save(name: str, *panels: Callable[[Axes], None]) -> None:
    torch.manual_seed(0)
    figure = Figure((5.2 * len(panels), 3.2), layout="constrained")
    for axes, draw in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        axes.set_prop_cycle(color=COLOURS)
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.savefig(Path(__file__).with_name(f"theory_{name}.png"), dpi=100)


if __name__ == "__main__":
    with rc_context({"lines.markersize": 4}):
        save("free_z", draw_free_z)
        save("gradient", draw_gradient)
        save("information", draw_information)
        save("error", draw_error_by_k, draw_error_by_noise)
    for k in (1, 4, 16, 64):
        print("k = {}: NCE {:.2f}, InfoNCE {:.2f}".format(k, *conditional_errors(k)))
