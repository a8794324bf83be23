"""Users and items: nDCG@10 of the recommenders on MovieLens, beside ALS, ridge and popularity.

python benchmarks/movielens.py FOLDER [OVERRIDE ...]

FOLDER holds train.csv and test.csv, with the columns user and item, in the order of time.
It needs the package `implicit`.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import fmean

import torch
from implicit.cpu.als import AlternatingLeastSquares
from measuring import UNWATCHED, print_table, train_side_by_side
from scipy.sparse import csr_matrix
from torch import Tensor

from contrastive import PairDataModule
from contrastive.data.prepare import Data
from contrastive.evaluation.pair_ranking import Ranking

SEEDS = range(3)
CASES = {
    "experiment=next_item": SEEDS,
    "experiment=recommender": SEEDS,
    "experiment=recommender data.log_q=false": SEEDS[:1],
}


def ridge(x: Tensor, penalty: float) -> Tensor:
    """Item-to-item ridge regression with a zero diagonal (EASE; Steck 2019), solved over users."""
    gram = x @ x.T
    solved = torch.linalg.solve(gram + penalty * torch.eye(len(x)), x)
    leverage = (x * solved).sum(0)
    return (gram @ solved - x * leverage) / (1 - leverage)


def als(x: Tensor, factors: int, penalty: float, alpha: float) -> Tensor:
    """Alternating least squares (Hu, Koren and Volinsky 2008), as `implicit` has it."""
    model = AlternatingLeastSquares(factors, penalty, alpha, num_threads=1, random_state=0)
    model.fit(csr_matrix(x.numpy()), show_progress=False)
    return torch.from_numpy(model.user_factors @ model.item_factors.T)


PEERS = {
    "ALS": (als, [*product((32, 128), (10, 50), (1, 5))]),
    "Item-to-item ridge": (ridge, [(30,), (100,), (300,), (1000,)]),
}


def ndcg(data: Data, split: str, peer: Callable[..., Tensor], settings: tuple[float, ...]) -> float:
    ranking, train = Ranking.of(data.splits, split, "query_to_key"), data.train
    x = torch.zeros(len(train.query.column), len(train.key.column))
    x[train.query.numbers, train.key.numbers] = 1
    scores = peer(x, *settings)[ranking.anchors][:, ranking.candidates]
    scores[ranking.excluded[:, 0], ranking.excluded[:, 1]] = -torch.inf

    rows, columns = ranking.relevant.T
    right = torch.zeros_like(scores)
    right[rows[columns >= 0], columns[columns >= 0]] = 1
    discounts = 1 / torch.arange(2, 12).log2()
    ideal = discounts.cumsum(0)[rows.bincount().clamp(max=10) - 1]
    return ((right.gather(1, scores.topk(10).indices) * discounts).sum(1) / ideal).mean().item()


def load(folder: str, validation_fraction: float) -> Data:
    module = PairDataModule(folder, "user", "item", validation_fraction=validation_fraction)
    module.load()
    return module.data


def main() -> None:
    folder = sys.argv[1]
    held, whole = load(folder, 0.2), load(folder, 0)
    rows = []
    for name, (peer, grid) in PEERS.items():
        best = max(grid, key=partial(ndcg, held, "validation", peer))
        print(f"{name} is best with {best}", flush=True)
        rows.append([name, f"{100 * ndcg(whole, 'test', peer, best):.1f}"])
    popular = Ranking.of(whole.splits, "test", "query_to_key").most_popular()
    rows.append(["Most popular", f"{100 * popular['ndcg_at_10']:.1f}"])

    data = [f"data.root={folder}", "data.query=user", "data.key=item"]
    data += ["data.validation_fraction=0", "evaluation.baselines=false", *UNWATCHED, *sys.argv[2:]]
    runs = train_side_by_side(
        [*data, *case.split(), f"seed={seed}"] for case, seeds in CASES.items() for seed in seeds
    )
    for case, seeds in CASES.items():
        scores = [100 * next(runs)["retrieval"]["query_to_key"]["ndcg_at_10"] for _ in seeds]
        spread = f" ({min(scores):.1f} to {max(scores):.1f})" if len(seeds) > 1 else ""
        rows.append([f"`{case}`", f"{fmean(scores):.1f}{spread}"])
    print_table(["MovieLens, test split", "nDCG@10, %"], rows)


if __name__ == "__main__":
    main()
