"""One column of a table, or rows of several: the trained encoder beside its baselines.

python benchmarks/tables.py banking77 FOLDER [KEY=VALUE ...]  # train.csv, test.csv: text, category
python benchmarks/tables.py adult FOLDER [KEY=VALUE ...]      # the same, with the columns below

The labels only score. To train on them, add data.positives=category or data.positives=income.
"""

import sys
import time

from measuring import UNWATCHED, train

CENSUS = (
    "age,workclass,education,education_num,marital,occupation,relationship,race,sex,gain,loss,"
    "hours,country"
)
SETS = {
    "banking77": ["data.input=text"],
    "adult": [f"data.input=[{CENSUS}]", "data.columns.label=income"],
}

if __name__ == "__main__":
    name, folder, *overrides = sys.argv[1:]
    began = time.process_time()
    run = train("data=table", f"data.root={folder}", *SETS[name], *UNWATCHED, *overrides)
    for title, results in {"trained": run, **run["baselines"]}.items():
        for split, scores in (("validation", results.get("validation")), ("test", results)):
            if scores and scores.get("linear_top1") is not None:
                found = scores | scores.get("retrieval", {}).get("item_to_item", {})
                names = "linear_top1", "knn_top1", "five_shot_top1", "ndcg_at_10"
                print(title, split, *(f"{n} {found[n]:.1%}" for n in names if n in found), sep=", ")
    cpu = time.process_time() - began
    print(f"{run['seconds']:.0f} s of training, {run['wall_seconds']:.0f} in all, {cpu:.0f} of CPU")
    print(*run["warnings"], sep="\n")
