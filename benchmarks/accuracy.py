"""The default settings on the digits and on Fashion-MNIST, beside their baselines.

python benchmarks/accuracy.py [OVERRIDE ...]
"""

import sys

from measuring import PROBES, UNWATCHED, print_table, train

RUNS = {"Digits": [], "Fashion-MNIST": ["data=fashion_mnist", "data.leaks=keep", "epochs=3"]}


def main(overrides: list[str]) -> None:
    rows = []
    for name, settings in RUNS.items():
        run = train(*settings, *UNWATCHED, *overrides)
        features = {
            "trained encoder": run,
            "untrained encoder": run["baselines"]["untrained"],
            "raw pixels": run["baselines"]["pixels"],
        }
        for kind, scores in features.items():
            rows.append([name, kind, *(f"{100 * scores[key]:.1f}" for key in PROBES.values())])
    print_table(["Data", "Features", *PROBES], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
