"""Every head, and NCE and InfoNCE with each noise source at small and large k, on Fashion-MNIST.

python benchmarks/heads.py

All runs share the encoder, the views and a short budget. Figures are on the validation images, so
that choosing a head by them leaves the test split untouched.
"""

from collections import defaultdict
from statistics import fmean, stdev

from measuring import UNWATCHED, train_side_by_side

COMMON = ["data=fashion_mnist", "epochs=1", "augment.shrink=0.7", "encoder.channels=[32,64,128]"]
COMMON += ["encoder.strides=[2,2,2]", "encoder.grid=1", "evaluation.baselines=false", *UNWATCHED]
SEEDS = 3


def cases() -> list[tuple[str, int]]:
    """(overrides, seed). Stored noise uses MoCo's keys, which is what it is made for."""
    pair = ("head=infonce", "head=nce")
    seeded = [f"{head} {size}" for size in ("batch_size=256",) for head in pair]
    once = [f"head={name}" for name in ("decoupled", "debiased", "sigmoid", "negative_sampling")]
    once += [f"{head} batch_size=16" for head in pair]
    for noise in ("queue", "bank"):
        once += [f"{h} method=moco noise={noise} noise.size={k}" for k in (30, 4096) for h in pair]
    return [(case, seed) for case in seeded for seed in range(SEEDS)] + [(case, 0) for case in once]


def main() -> None:
    results = defaultdict(list)
    runs = train_side_by_side([*COMMON, *case.split(), f"seed={seed}"] for case, seed in cases())
    for (case, _), run in zip(cases(), runs, strict=True):
        results[case].append(run["validation"])
    print(f"{'':58}{'linear':14}{'kNN':14}5 labels a class")
    for case, seeds in results.items():
        columns = ([100 * seed[name] for seed in seeds] for name in seeds[0])
        cells = (f"{fmean(x):.1f}" + (f" ± {stdev(x):.1f}" if len(x) > 1 else "") for x in columns)
        print(f"{case:58}" + "".join(f"{cell:14}" for cell in cells))


if __name__ == "__main__":
    main()
