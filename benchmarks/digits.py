"""Every method, and every head under SimCLR, on the digits with no other override.

python benchmarks/digits.py
"""

from measuring import HEADS, UNWATCHED, print_table, train_side_by_side

METHODS = ("moco", "moco_v3", "instance_discrimination", "nnclr", "supcon")


def main() -> None:
    parts = [[f"method={name}"] for name in METHODS]
    parts += [head for name, head in HEADS.items() if name != "infonce"]  # accuracy.py has that
    runs = train_side_by_side([*part, *UNWATCHED, "data.leaks=keep"] for part in parts)
    rows = (
        [f"`{' '.join(part)}`", f"{100 * run['five_shot_top1']:.1f}"]
        for part, run in zip(parts, runs, strict=True)
    )
    print_table(["On the digits", "5 labels a class"], rows)


if __name__ == "__main__":
    main()
