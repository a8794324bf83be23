"""One column of a table, or rows of several: the trained encoder beside its baselines.

python benchmarks/tables.py banking77 FOLDER [KEY=VALUE ...]  # train.csv, test.csv: text, category
python benchmarks/tables.py adult FOLDER [KEY=VALUE ...]      # as published: adult.data, adult.test

The labels only score. To train on them, add data.positives=category or data.positives=14.
"""

import sys
import time

from measuring import PROBES, UNWATCHED, print_table, train

CENSUS = "0,1,3,4,5,6,7,8,9,10,11,12,13"  # all but the sampling weight and the income
SETS = {
    "banking77": ("Banking77", ["data.input=text"]),
    "adult": ("Adult", [f"data.input=[{CENSUS}]", "data.columns.label=14"]),
}
BASELINES = {"untrained": "Before training", "raw": "Raw inputs"}

if __name__ == "__main__":
    name, folder, *overrides = sys.argv[1:]
    title, settings = SETS[name]
    if has_positives := any(override.startswith("data.positives=") for override in overrides):
        overrides.append("data.leaks=keep")  # or the probe of five labels is withheld
    run = train("data=table", f"data.root={folder}", *settings, *UNWATCHED, *overrides)
    print(f"{run['seconds']:.0f} s of training.", *run["warnings"], sep="\n")
    found = {"Views alone": run} | {name: run["baselines"][key] for key, name in BASELINES.items()}
    if has_positives:
        found = {"Labels as positives": run}
    rows = []
    for features, scores in found.items():
        if scores.get("linear_top1") is not None:
            values = (
                *map(scores.get, PROBES.values()),
                scores["retrieval"]["item_to_item"]["ndcg_at_10"],
            )
            seconds = f"{time.process_time():.0f} s" if scores is run else ""
            rows.append([title, features, *(f"{100 * value:.1f}" for value in values), seconds])
    print_table(["Test split, %", "Features", *PROBES, "nDCG@10", "CPU time"], rows)
