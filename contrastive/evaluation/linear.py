"""Linear probes of frozen features that need no tuning: for classes, tags and numbers.

Logistic regression is solved to convergence, and LDA serves where there are very many classes.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from contrastive.evaluation.principal import leading_axes
from contrastive.runtime.products import add_product, product
from contrastive.runtime.terminal import track
from contrastive.seeds import derive_generator

VALUES_IN_A_BATCH = {"cpu": 2**20, "accelerator": 2**26}
ROWS_FOR_STATISTICS = 8192
MOST_STEPS = 300  # of L-BFGS
WIDE, AXES = 2048, 512  # of wider features, only so many principal axes are found
ROWS_FOR_TUNING = 8192  # or more, for wide features or many classes
PENALTIES = [10 ** (-half / 2) for half in range(17)]  # from 1 down to 1e-8
STRONGEST = 1000  # penalty * rows, which is 1 / C in scikit-learn
PATIENCE = 2  # weaker penalties tried after the best so far
SHOTS, DRAWS = 5, 10
CLASSES_DRAWN = 2_000  # with more classes, fewer draws give as steady a mean
MANY_CLASSES, FEW_ROWS, MAX_CLASSES = 1_000, 20, 10_000  # see `needs_closed_form`
RIDGE_PENALTIES = torch.logspace(3, -6, 37, dtype=torch.float64)
FEWEST_TO_CHOOSE = 100  # validation rows; fewer choose a ridge penalty worse than GCV does
FEWEST_TO_TUNE, MOST_LEFT_OUT = 30, 1_000  # validation and training rows; see `tune`
LOGISTIC_TO_RIDGE, WEAKEST = 0.1, 0.01  # a ratio of penalties; penalty * rows
CAUTION, AS_GOOD = 1.4, 1.01  # see `generalised_errors`; a ratio of errors
CURVATURE = 0.03  # a typical p (1 - p), which sets the scale of the Hessian
ROWS_AT_ONCE = 4096


class Labelled(NamedTuple):
    x: Tensor  # (N, D)
    y: Tensor  # (N,) class numbers, (N, C) Boolean tags, or (N, 1) floats to predict


class Linear(NamedTuple):
    weight: Tensor  # (D, C)
    bias: Tensor  # (C,), minus infinity for a class without examples

    def outputs(self, x: Tensor) -> Tensor:
        """(N, C) logits, or predicted numbers, on the CPU."""
        parts = (part.to(self.bias.device) for part in x.split(_rows_in_a_batch(self)))
        return torch.cat([(product(part, self.weight) + self.bias).cpu() for part in parts])

    def rank(self, x: Tensor, top: int = 1) -> Tensor:
        """(N, top) classes, likeliest first."""
        top = min(top, len(self.bias))
        parts = x.split(_rows_in_a_batch(self))
        logits = (product(part.to(self.bias.device), self.weight) + self.bias for part in parts)
        return torch.cat([part.topk(top).indices.cpu() for part in logits])

    def accuracy(self, data: Labelled) -> float:
        return (self.rank(data.x)[:, 0] == data.y).double().mean().item()


class Regression:
    """Minimises mean cross-entropy + penalty / 2 * |W|^2 on standardised features.

    For tags, the cross-entropy is the sum of a binary one for each.

    L-BFGS works in the features' principal axes, each scaled by its curvature, and so needs tens of
    passes rather than thousands. Wide features get only their leading axes, and one scale for all
    that is orthogonal to those; the optimum is the same. The features are read in batches and never
    copied. Each fit starts from the last one's solution.
    """

    def __init__(self, x: Tensor, classes: int, device: torch.device) -> None:
        sample = spaced_rows(x).to(device)
        self.mean, self.scale = sample.mean(0), _scale_of(sample)[:, None]
        sample = (sample - self.mean).div_(self.scale.T)
        if min(sample.shape) > WIDE:
            spread, axes = leading_axes(sample, AXES)
            spread = torch.cat([spread, spread[:1].expand(x.shape[1])])
        elif len(sample) < x.shape[1]:  # the solution lies in the rows' span
            _, singular, axes = torch.linalg.svd(sample.cpu().double(), full_matrices=False)
            spread, axes = singular**2 / len(sample), axes.T
        else:  # in float32 it fails, or gives NaN, where many features are dead
            spread, axes = torch.linalg.eigh((sample.T @ sample / len(sample)).cpu().double())
        self.spread, self.axes = (part.float().to(sample) for part in (spread.clamp(min=0), axes))
        # A row for each axis, then any for the rest, and last the bias.
        self.solution = self.mean.new_zeros(len(spread) + 1, classes)

    def fit(self, data: Labelled, penalty: float, tolerance: float = 1e-4) -> Linear:
        classes = self.solution.shape[1]
        counts = data.y.sum(0) if data.y.ndim == 2 else data.y.bincount(minlength=classes)
        absent = counts.to(self.mean.device) == 0
        curvature = torch.cat(
            [CURVATURE * self.spread + penalty, self.mean.new_tensor([CURVATURE])]
        )
        stretch = curvature.rsqrt()[:, None]
        point = (self.solution / stretch).contiguous()

        passes = track(count(), "Fitting the linear probe", MOST_STEPS)  # closed when it is dropped

        def objective() -> Tensor:
            next(passes)
            solution = point * stretch
            loss, d_weight, d_bias = _cross_entropy(self._linear(solution, absent), data)
            d_rows = self._rows((d_weight - self.mean[:, None] * d_bias) / self.scale)
            point.grad = torch.cat([d_rows + penalty * solution[:-1], d_bias[None]]) * stretch
            return loss + penalty / 2 * solution[:-1].square().sum()

        torch.optim.LBFGS(
            [point],
            max_iter=MOST_STEPS,
            history_size=10,
            tolerance_grad=tolerance,
            tolerance_change=1e-7,
            line_search_fn="strong_wolfe",
        ).step(objective)
        self.solution = point.detach() * stretch
        return self._linear(self.solution, absent)

    def _rows(self, weight: Tensor) -> Tensor:
        """Weights (D, C) of the standardised features, as the rows of a solution."""
        along = product(weight.T, self.axes).T
        if len(along) == len(self.spread):
            return along
        return torch.cat([along, weight - product(self.axes, along)])

    def _linear(self, solution: Tensor, absent: Tensor) -> Linear:
        along, rest = solution[:-1].tensor_split([self.axes.shape[1]])
        weight = (product(self.axes, along) + (rest if len(rest) else 0)) / self.scale
        return Linear(weight, (solution[-1] - self.mean @ weight).masked_fill(absent, -torch.inf))


class Ridge:
    """Minimises mean squared error + penalty * |w|^2 on standardised features, in closed form.

    One eigendecomposition, of the smaller Gram matrix, serves every penalty.
    """

    def __init__(self, data: Labelled, device: torch.device) -> None:
        self.device, self.rows = device, len(data.y)
        self.mean, self.scale = data.x.mean(0), _scale_of(spaced_rows(data.x))
        self.centre = data.y.double().mean()
        y = data.y[:, 0].double() - self.centre
        self.variance = y.square().mean()
        if self.rows < data.x.shape[1]:  # the solution lies in the rows' span
            z = ((data.x - self.mean) / self.scale).double()
            spread, vectors = torch.linalg.eigh(z @ z.T / self.rows)
            self.axes = z.T @ vectors / (self.rows * spread.clamp(min=1e-12)).sqrt()
            moments = z.T @ y / self.rows
        else:
            gram, moments = y.new_zeros(2 * data.x.shape[1:]), y.new_zeros(data.x.shape[1])
            for rows, part in zip(data.x.split(ROWS_AT_ONCE), y.split(ROWS_AT_ONCE), strict=True):
                z = (rows - self.mean) / self.scale
                moved = z.to(device)
                gram += product(moved.T, moved).cpu().double() / self.rows
                moments += part @ z.double() / self.rows
            spread, self.axes = torch.linalg.eigh(gram)
        self.spread, self.along = spread.clamp(min=0), moments @ self.axes

    def fit(self, penalties: Tensor) -> Linear:
        """With a column for each of `penalties` (P,)."""
        weight = self.axes @ (self.along[:, None] / (self.spread[:, None] + penalties))
        weight = weight / self.scale[:, None]
        bias = self.centre - self.mean.double() @ weight
        return Linear(weight.float().to(self.device), bias.float().to(self.device))

    def generalised_errors(self, penalties: Tensor, caution: float = 1.0) -> Tensor:
        """(P,) GCV (Golub et al. 1979): the training error / (1 - degrees of freedom / rows)^2.

        Each degree of freedom counts `caution` times. At 1, a few equal rows suffice to make an
        interpolation look best.
        """
        spread = self.spread[:, None]
        explained = self.along[:, None] ** 2 * (spread + 2 * penalties) / (spread + penalties) ** 2
        freedom = 1 + caution * (spread / (spread + penalties)).sum(0)
        errors = (self.variance - explained.sum(0)) / (1 - freedom / self.rows) ** 2
        return errors.where(freedom < self.rows - 1, torch.inf)  # an interpolation tells nothing


def _scale_of(sample: Tensor) -> Tensor:
    """(D,) deviations, with a floor that keeps a nearly dead feature from becoming noise."""
    variance = sample.var(0, correction=0)
    return (variance + 0.01 * variance.mean()).sqrt().clamp(min=1e-12)


def needs_closed_form(y: Tensor) -> bool:
    """Whether the classes are so many that LDA stands in for logistic regression.

    Each of the regression's hundreds of passes costs rows x classes, which is quadratic where more
    data means more classes, as with faces or products.
    """
    classes = len(y.unique()) if y.ndim == 1 else 0
    return classes > MAX_CLASSES or (classes > MANY_CLASSES and len(y) < FEW_ROWS * classes)


def tuned_probe(
    fit: Labelled, validation: Labelled, train: Labelled, classes: int, device: torch.device
) -> tuple[Linear, float | None]:
    """The classifier of `tune`, and its validation accuracy (None without validation rows)."""
    model, held_out = tune(fit, validation, train, classes, device)
    return model, None if held_out is None else held_out.accuracy(validation)


def tune(
    fit: Labelled, validation: Labelled, train: Labelled, classes: int, device: torch.device
) -> tuple[Linear, Linear | None]:
    """Choose the penalty by fitting `fit` and scoring `validation`, then fit all of `train`.

    A handful of validation rows would choose by chance, so a small set chooses by leave-one-out.
    Returns that classifier, and the chosen one of `fit` (None without validation rows).
    """
    if fit.y.is_floating_point():
        return _tuned_ridge(fit, validation, train, device)
    if needs_closed_form(fit.y):
        held_out = Linear(*fit_discriminant(*fit, classes, device)) if len(validation.y) else None
        return Linear(*fit_discriminant(*train, classes, device)), held_out
    regression = Regression(fit.x, classes, device)
    if len(validation.y) == 0:
        return regression.fit(train, 1 / len(train.y)), None
    if fit.y.ndim == 1 and len(validation.y) < FEWEST_TO_TUNE and len(train.y) <= MOST_LEFT_OUT:
        held_out = regression.fit(fit, left_out_penalty(fit), tolerance=1e-3)
        return Regression(train.x, classes, device).fit(train, left_out_penalty(train)), held_out
    most = max(ROWS_FOR_TUNING, 10 * fit.x.shape[1], 100 * classes)
    sample = sample_rows(fit, most) if len(fit.y) > 2 * most else fit
    penalty, held_out = _choose_penalty(regression, sample, validation)
    if sample is not fit:
        penalty *= len(sample.y) / len(fit.y)  # the same prior on the weights
        held_out = regression.fit(fit, penalty, tolerance=1e-3)
    return regression.fit(train, penalty, tolerance=3e-4), held_out


def left_out_penalty(data: Labelled) -> float:
    """A logistic penalty, from the ridge penalty that best predicts each one-hot label unseen.

    With the rows' Gram matrix K and A = (K + penalty)^-1, a row that is left out has the error
    (A y)_i / A_ii (Rifkin and Lippert 2007). The ratio between the two penalties was chosen by
    cross-validation within the training splits of nine sets of series and four tables.
    """
    z = ((data.x - data.x.mean(0)) / _scale_of(data.x)).cpu().double()
    y = one_hot(data.y.unique(return_inverse=True)[1]).to(z)
    spread, axes = torch.linalg.eigh((z @ z.T + 1e6) / len(z))  # a constant, for the bias
    inverse = 1 / (spread.clamp(min=0) + RIDGE_PENALTIES[:, None])  # (P, N)
    errors = axes @ (inverse[..., None] * (axes.T @ y)) / (inverse @ axes.square().T)[..., None]
    best = RIDGE_PENALTIES[errors.square().sum((1, 2)).argmin()].item()
    return max(LOGISTIC_TO_RIDGE * best, WEAKEST / len(z))


def _tuned_ridge(
    fit: Labelled, validation: Labelled, train: Labelled, device: torch.device
) -> tuple[Linear, Linear | None]:
    ridge = Ridge(fit, device)
    if len(validation.y) >= FEWEST_TO_CHOOSE:
        errors = (ridge.fit(RIDGE_PENALTIES).outputs(validation.x) - validation.y).square().mean(0)
    else:
        errors = ridge.generalised_errors(RIDGE_PENALTIES, CAUTION)
    # The strongest that is as good: a weak one can send a row unlike any in training far off.
    penalty = RIDGE_PENALTIES[errors <= AS_GOOD * errors.min().clamp(min=0)][:1]
    model = held_out = ridge.fit(penalty)
    if len(train.y) > len(fit.y):
        model = Ridge(train, device).fit(penalty * len(fit.y) / len(train.y))  # the same prior
    return model, held_out if len(validation.y) else None


def _choose_penalty(
    regression: Regression, fit: Labelled, validation: Labelled
) -> tuple[float, Linear]:
    """The best penalty and its model, at which `regression` is left."""
    tried: list[tuple[tuple[float, float], float, Linear, Tensor]] = []  # from the best one on
    penalties = [penalty for penalty in PENALTIES if penalty * len(fit.y) <= STRONGEST]
    for penalty in track(penalties, "Choosing the probe's penalty", len(penalties)):
        model = regression.fit(fit, penalty, tolerance=1e-3)
        # The loss breaks ties, which are common with few validation items. Tags have only it.
        accuracy = model.accuracy(validation) if validation.y.ndim == 1 else 0
        score = accuracy, -_cross_entropy(model, validation)[0].item()
        if not tried or score > tried[0][0]:
            tried.clear()
        tried.append((score, penalty, model, regression.solution))
        if len(tried) > PATIENCE and penalty < 0.02:
            break
    _, penalty, model, regression.solution = tried[0]
    return penalty, model


def spaced_rows(x: Tensor) -> Tensor:
    """Evenly spaced rows, enough for means and covariances, without a copy."""
    return x[:: -(-len(x) // ROWS_FOR_STATISTICS)]


def sample_rows(data: Labelled, most: int) -> Labelled:
    """The same random `most` rows at every call."""
    if len(data.y) <= most:
        return data
    rows = torch.randperm(len(data.y), generator=derive_generator("rows"))[:most]
    return Labelled(data.x[rows], data.y[rows])


def fit_few_shot(
    data: Labelled, classes: int, device: torch.device, shots: int = SHOTS, draws: int | None = None
) -> Iterator[Linear]:
    """For each draw, a fit to `shots` rows of every class, or to all rows of a rarer class."""
    if draws is None:
        draws = min(DRAWS, max(1, CLASSES_DRAWN // len(data.y.unique())))
    if data.y.bincount().max() <= shots:  # every draw would take every row
        draws = 1
    for draw in range(draws):
        order = torch.randperm(len(data.y), generator=derive_generator("shots", draw))
        y, by_class = data.y[order].sort(stable=True)
        rows = order[by_class][torch.arange(len(y)) - torch.searchsorted(y, y) < shots]
        few = Labelled(data.x[rows], data.y[rows])
        if needs_closed_form(few.y):
            yield Linear(*fit_discriminant(*few, classes, device))
        else:  # with too few rows to tune a penalty on
            yield Regression(few.x, classes, device).fit(few, 1 / len(rows), tolerance=1e-3)


def _cross_entropy(model: Linear, data: Labelled) -> tuple[Tensor, Tensor, Tensor]:
    """The mean loss, and its gradient in the weight and the bias."""
    device = model.bias.device
    loss, d_bias = model.bias.new_zeros(()), torch.zeros_like(model.bias)
    d_weight = model.weight.new_zeros(model.weight.T.shape)
    weight = model.weight.T.contiguous()  # with classes as rows, the products are 3x faster
    size = _rows_in_a_batch(model)
    for rows, y in zip(data.x.split(size), data.y.to(device).split(size), strict=True):
        x = rows.to(device)
        logits = product(weight, x.T).add_(model.bias[:, None])
        summed, error = _tag_errors(logits, y) if y.ndim == 2 else _class_errors(logits, y)
        loss += summed
        add_product(d_weight, error, x)
        d_bias += error.sum(1)
    return loss / len(data.y), d_weight.T / len(data.y), d_bias / len(data.y)


def _class_errors(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss of logits (C, N), and its gradient in them."""
    log_p, items = logits.log_softmax(0), torch.arange(len(y), device=y.device)
    loss = -log_p[y, items].clamp(min=-1e4).sum()
    error = log_p.clamp_(min=-30).exp_()  # denormal numbers would slow the gradient's product
    error[y, items] -= 1
    return loss, error


def _tag_errors(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The same for tags y (N, C)."""
    signs = 1 - 2 * y.T.to(logits)
    # The log odds of the wrong answer. A tag without examples costs every model the same: nothing.
    against = logits.mul_(signs).nan_to_num_(posinf=-30).clamp_(min=-30)
    return softplus(against).sum(), against.sigmoid_().mul_(signs)


def _rows_in_a_batch(model: Linear) -> int:
    budget = VALUES_IN_A_BATCH["cpu" if model.bias.is_cpu else "accelerator"]
    return max(1024, budget // max(model.weight.shape))


def fit_discriminant(
    x: Tensor, y: Tensor, classes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The weight (D, C) and bias (C,) for rows x (N, D) of the classes y (N,).

    The logit of class c is m_c' S^-1 x - m_c' S^-1 m_c / 2 + log n_c, where m_c is its mean and S
    the covariance within classes. With f = N - C degrees of freedom, S is moved a share
    D / (D + f) towards a multiple of the identity. It takes O(N D^2), whatever C is.
    """
    width, centre = x.shape[1], x.mean(0).to(device)
    counts = y.bincount(minlength=classes).to(device)
    batches = list(zip(x.split(ROWS_AT_ONCE), y.to(device).split(ROWS_AT_ONCE), strict=True))
    means, scatter = centre.new_zeros(classes, width), centre.new_zeros(width, width)
    for rows, labels in batches:
        means.index_add_(0, labels, rows.to(device) - centre)
    means /= counts.clamp(min=1)[:, None]
    for rows, labels in batches:
        within = rows.to(device) - centre - means[labels]
        scatter.addmm_(within.T, within)

    freedom = len(y) - int((counts > 0).sum())
    covariance, share = scatter.cpu().double() / max(freedom, 1), width / (width + freedom)
    # The floor serves classes of one row each, and sharpens nothing otherwise.
    level = covariance.diagonal().mean().clamp(min=1e-4 * means.square().mean().item() + 1e-30)
    covariance = covariance.lerp(level * torch.eye(width, dtype=torch.float64), share)
    weight = torch.linalg.inv(covariance).to(means) @ means.T
    bias = counts.log() - torch.einsum("cd,dc->c", means, weight) / 2 - centre @ weight
    return weight, bias
