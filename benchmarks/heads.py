"""Every head, and NCE and InfoNCE with each noise source at small and large k, on Fashion-MNIST.

python benchmarks/heads.py

All runs share the encoder, the views and a short budget. Figures are on the validation images, so
that choosing a head by them leaves the test split untouched.
"""

from statistics import fmean, stdev

from measuring import HEADS, PROBES, UNWATCHED, print_table, train_side_by_side

COMMON = ["data=fashion_mnist", "epochs=1", "augment.shrink=0.7", "encoder.channels=[32,64,128]"]
COMMON += ["encoder.strides=[2,2,2]", "encoder.grid=1", "evaluation.baselines=false", *UNWATCHED]
HEADS = HEADS | {"nce": ["head=nce", "head.z_steps=0"]}  # nce.py has the default
BOTH = ("infonce", "nce")
ROWS = [  # heads, noise, k, overrides, seeds
    *(
        ([head], "batch of 256", 510, ["batch_size=256"], 3 if head in BOTH else 1)
        for head in HEADS
    ),
    (BOTH, "batch of 16", 30, ["batch_size=16"], 1),
    *(  # stored noise uses MoCo's keys, which is what it is made for
        (BOTH, noise, k, ["method=moco", f"noise={noise}", f"noise.size={k}"], 1)
        for noise in ("queue", "bank")
        for k in (30, 4096)
    ),
]


def spread(seeds: list[dict[str, float]], probe: str) -> str:
    x = [100 * seed[probe] for seed in seeds]
    return f"{fmean(x):.1f}" + (f" ± {stdev(x):.1f}" if len(x) > 1 else "")


def main() -> None:
    runs = train_side_by_side(
        [*COMMON, *HEADS[head], *overrides, f"seed={seed}"]
        for heads, _, _, overrides, seeds in ROWS
        for head in heads
        for seed in range(seeds)
    )
    rows = []
    for heads, noise, k, _, seeds in ROWS:
        results = [[next(runs)["validation"] for _ in range(seeds)] for _ in heads]
        cells = (" / ".join(spread(each, probe) for each in results) for probe in PROBES.values())
        rows.append([" / ".join(f"`{head}`" for head in heads), noise, f"{k:,}", *cells])
    print_table(["Head", "Noise", "k", *PROBES], rows)


if __name__ == "__main__":
    main()
