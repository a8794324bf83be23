"""Every method, and every head under SimCLR, on the digits with no other override.

python benchmarks/digits.py
"""

from measuring import UNWATCHED, train_side_by_side

from contrastive.cli.help import CONF


def main() -> None:
    files = [*sorted((CONF / "method").iterdir()), *sorted((CONF / "head").iterdir())]
    parts = [f"{path.parent.name}={path.stem}" for path in files]
    parts.remove("head=infonce")  # the same run as method=simclr
    parts.remove("method=pairs")  # which needs a table of pairs
    runs = train_side_by_side([part, *UNWATCHED] for part in parts)
    for part, run in zip(parts, runs, strict=True):
        trained, untrained = (r["five_shot_top1"] for r in (run, run["baselines"]["untrained"]))
        print(f"{part:32} 5 labels a class {trained:.1%}, untrained {untrained:.1%}", flush=True)


if __name__ == "__main__":
    main()
