"""Users and items: nDCG@10 of `experiment=recommender` on MovieLens, beside two baselines.

python benchmarks/movielens.py FOLDER [OVERRIDE ...]

FOLDER holds train.csv and test.csv, with the columns user and item.
"""

import sys
from statistics import fmean

import torch
from measuring import UNWATCHED, train_side_by_side

from contrastive import PairDataModule
from contrastive.data.pairs.prepare import PairData
from contrastive.evaluation.pair_ranking import Ranking

SEEDS, PENALTIES = range(3), (30, 100, 300, 1000)


def ridge_ndcg(data: PairData, split: str, penalty: float) -> float:
    """Item-to-item ridge regression with a zero diagonal (EASE; Steck 2019), solved over users."""
    ranking, train = Ranking.of(data.splits, split, "query_to_key"), data.train
    x = torch.zeros(len(train.query), len(train.key))
    x[train.query_ids, train.key_ids] = 1
    gram = x @ x.T
    solved = torch.linalg.solve(gram + penalty * torch.eye(len(x)), x)
    leverage = (x * solved).sum(0)
    scores = ((gram @ solved - x * leverage) / (1 - leverage))[ranking.anchors][
        :, ranking.candidates
    ]
    scores[ranking.excluded[:, 0], ranking.excluded[:, 1]] = -torch.inf

    rows, columns = ranking.relevant.T
    right = torch.zeros_like(scores)
    right[rows[columns >= 0], columns[columns >= 0]] = 1
    discounts = 1 / torch.arange(2, 12).log2()
    ideal = discounts.cumsum(0)[rows.bincount().clamp(max=10) - 1]
    return ((right.gather(1, scores.topk(10).indices) * discounts).sum(1) / ideal).mean().item()


def load(folder: str, validation_fraction: float) -> PairData:
    module = PairDataModule(folder, "user", "item", validation_fraction=validation_fraction)
    module.load()
    return module.data


def main() -> None:
    folder = sys.argv[1]
    held, whole = load(folder, 0.2), load(folder, 0)
    penalty = max(PENALTIES, key=lambda penalty: ridge_ndcg(held, "validation", penalty))
    print(f"{'item-to-item ridge':24} {ridge_ndcg(whole, 'test', penalty):.4f}")
    popular = Ranking.of(whole.splits, "test", "query_to_key").most_popular()
    print(f"{'most popular':24} {popular['ndcg_at_10']:.4f}")

    data = ["experiment=recommender", f"data.root={folder}", "data.query=user", "data.key=item"]
    data += ["data.validation_fraction=0", "evaluation.baselines=false", *UNWATCHED, *sys.argv[2:]]
    cases = {"head=infonce": SEEDS, "head=nce": SEEDS, "head=nce data.log_q=false": SEEDS[:1]}
    runs = train_side_by_side(
        [*data, *case.split(), f"seed={seed}"] for case, seeds in cases.items() for seed in seeds
    )
    for case, seeds in cases.items():
        own = [next(runs) for _ in seeds]
        scores = [run["retrieval"]["query_to_key"]["ndcg_at_10"] for run in own]
        spread = f"{min(scores):.4f} to {max(scores):.4f}, {own[-1]['wall_seconds']:.0f} s a run"
        print(f"{case:24} {fmean(scores):.4f} ({spread})", flush=True)


if __name__ == "__main__":
    main()
