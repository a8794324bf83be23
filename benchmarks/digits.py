"""The methods that keep a queue or a momentum encoder, on the digits with no other setting.

python benchmarks/digits.py
"""

from measuring import UNWATCHED, print_table, train_side_by_side

METHODS = ("method=moco", "method=moco_v3", "method=nnclr")


def main() -> None:
    runs = train_side_by_side([method, *UNWATCHED] for method in METHODS)
    rows = (
        [f"`{method}`", f"{100 * run['five_shot_top1']:.1f}"]
        for method, run in zip(METHODS, runs, strict=True)
    )
    print_table(["On the digits", "5 labels a class"], rows)


if __name__ == "__main__":
    main()
