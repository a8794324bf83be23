"""Static text towers: retrieval after training, and the speed of encoding beside MiniLM's.

python benchmarks/static_text.py BANKING77 MEDQUAD [retrieval] [encoding]

The folders hold {train,test}.csv and {train,val,test}.jsonl. Times are CPU seconds, so
run it on one thread.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measuring import UNWATCHED, print_table, seconds_of, take_turns, train

from contrastive.encoders import ItemEncoder, static_encoder, text_encoder
from contrastive.runtime.allocator import tune_allocator


def retrieval(banking77: Path, medquad: Path) -> None:
    pairs = ["experiment=static_text", f"data.root={medquad}"]
    pairs += ["data.query=question", "data.key=answer"]
    labels = ["data=table", "encoder=static", f"data.root={banking77}"]
    labels += ["data.input=text", "data.positives=category"]
    first_tokens = ["query_encoder.max_length=20", "epochs=3", "optimizer.lr=0.05"]
    runs = {
        "MedQuAD": (pairs, "query_to_key"),
        "MedQuAD, 20 tokens": ([*pairs, *first_tokens, "query_encoder.dropout=0"], "query_to_key"),
        "Banking77": (labels, "item_to_item"),
    }
    rows = []
    for name, (overrides, way) in runs.items():
        began = time.process_time()
        run = train(*overrides, *UNWATCHED)
        seconds = time.process_time() - began
        start, end = (
            r["retrieval"][way]["ndcg_at_10"] for r in (run["baselines"]["untrained"], run)
        )
        rows.append([name, f"{100 * start:.1f}", f"{100 * end:.1f}", f"{seconds:.0f} s"])
    print_table(["Test split", "nDCG@10 at the start", "Trained", "The whole run"], rows)


@torch.no_grad()
def encoding(banking77: Path, medquad: Path) -> None:
    """The test texts, of which MiniLM gets every 16th. No word has been tokenized before."""
    with (medquad / "test.jsonl").open() as rows:
        answers = list(dict.fromkeys(json.loads(row)["answer"] for row in rows))
    with (banking77 / "test.csv").open() as rows:
        queries = [row["text"] for row in csv.DictReader(rows)]
    table = []
    for name, texts in (("MedQuAD's answers", answers), ("Banking77's queries", queries)):
        contenders = {
            "MiniLM": partial(seconds_a_text, text_encoder, texts[::16]),
            "static": partial(seconds_a_text, static_encoder, texts),
        }
        slow, fast = (1 / seconds for seconds in take_turns(contenders).values())
        table.append([name, f"{slow:,.0f}", f"{fast:,.0f}", f"{fast / slow:.0f}x"])
    print_table(["Test texts a second", "MiniLM", "Static", "Ratio"], table)


def seconds_a_text(new_encoder: Callable[[], ItemEncoder], texts: list[str]) -> float:
    encoder = new_encoder().eval()
    size = encoder.items_at_once()
    parts = [texts[start : start + size] for start in range(0, len(texts), size)]
    seconds = seconds_of(lambda: list(map(encoder.encode_batch, parts)), time.process_time)
    return seconds / len(texts)


if __name__ == "__main__":
    tune_allocator(for_training=True)
    for part in (retrieval, encoding):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part(*map(Path, sys.argv[1:3]))
