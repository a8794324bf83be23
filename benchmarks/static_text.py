"""Static text towers: retrieval after training, and speed beside MiniLM and sentence-transformers.

python benchmarks/static_text.py BANKING77 MEDQUAD [retrieval] [encoding] [training]

The folders hold {train,test}.csv and {train,val,test}.jsonl. Times are CPU seconds, so
run it on one thread.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import text_pairs
import torch
from measuring import UNWATCHED, print_table, train
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

from contrastive import ContrastiveModule, InfoNCE, PairDataModule
from contrastive.encoders import static_encoder, text_encoder
from contrastive.methods import Paired
from contrastive.runtime.allocator import tune_allocator
from contrastive.training.optimizers import WarmupCosine
from contrastive.training.quiet import quiet_lightning
from contrastive.training.sparse import RowAdagrad

BATCH_SIZE, EPOCHS, TEMPERATURE = 1024, 10, 0.03  # as in experiment=static_text
PEER_OPTIMIZERS = {
    "fused AdamW": partial(torch.optim.AdamW, lr=0.02, fused=True),
    "SparseAdam": partial(torch.optim.SparseAdam, lr=0.02),
}
Batch = tuple[list[str], list[str]]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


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
        run, seconds = timed(partial(train, *overrides, *UNWATCHED))
        start, end = (
            r["retrieval"][way]["ndcg_at_10"] for r in (run["baselines"]["untrained"], run)
        )
        rows.append([name, f"{100 * start:.1f}", f"{100 * end:.1f}", f"{seconds:.0f} s"])
    print_table(["Test split", "nDCG@10 at the start", "Trained", "The whole run"], rows)


@torch.no_grad()
def encoding(banking77: Path, medquad: Path) -> None:
    """The test texts, of which MiniLM gets every eighth. No word has been tokenized before."""
    with (medquad / "test.jsonl").open() as rows:
        answers = list(dict.fromkeys(json.loads(row)["answer"] for row in rows))
    with (banking77 / "test.csv").open() as rows:
        queries = [row["text"] for row in csv.DictReader(rows)]
    table = []
    for name, texts in (("MedQuAD's answers", answers), ("Banking77's queries", queries)):
        slow, fast = _speed(text_encoder(), texts[::8]), _speed(static_encoder(), texts)
        table.append([name, f"{slow:,.0f}", f"{fast:,.0f}", f"{fast / slow:.0f}x"])
    print_table(["Test texts a second", "MiniLM", "Static", "Ratio"], table)


def _speed(encoder: Any, texts: list[str]) -> float:
    size = encoder.eval().items_at_once()
    parts = [texts[start : start + size] for start in range(0, len(texts), size)]
    return len(texts) / timed(lambda: list(map(encoder.encode_batch, parts)))[1]


def train_ours(encoder: Any, data: PairDataModule) -> None:
    module = ContrastiveModule(
        encoder,
        head=InfoNCE(TEMPERATURE),
        pairing=Paired(symmetric=False),
        optimizer=partial(RowAdagrad, lr=0.1),
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        limit_val_batches=0,
        enable_model_summary=False,
        **quiet,
    )
    trainer.fit(module, data)


def new_peer(start: Any) -> SentenceTransformer:
    table = start.backbone.weight.detach().clone()
    return SentenceTransformer(modules=[StaticEmbedding(start.tokenizer, table)], device="cpu")


def train_peer(model: Any, batches: list[Batch], optimizer_name: str, caches: bool) -> None:
    """A bare loop. With `caches`, which that library does not offer, a text is tokenized once."""
    model[0].embedding.sparse = optimizer_name == "SparseAdam"
    loss = MultipleNegativesRankingLoss(model, scale=1 / TEMPERATURE)
    optimizer = PEER_OPTIMIZERS[optimizer_name](list(model.parameters()))
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: WarmupCosine()(n / len(batches)))
    tokens: dict[str, torch.Tensor] = {}

    def cached(texts: list[str]) -> dict[str, torch.Tensor]:
        if new := list(set(texts) - tokens.keys()):
            found = model[0].preprocess(new)
            parts = found["input_ids"].tensor_split(found["offsets"][1:])
            tokens.update(zip(new, parts, strict=True))
        lengths = torch.tensor([len(tokens[text]) for text in texts])
        ids = torch.cat([tokens[text] for text in texts])
        return {"input_ids": ids, "offsets": lengths.cumsum(0) - lengths}

    for batch in batches:
        optimizer.zero_grad()
        loss(list(map(cached if caches else model[0].preprocess, batch)), None).backward()
        optimizer.step()
        rates.step()


def training(_: Path, medquad: Path) -> None:
    """The same table, batches, loss and schedule. Neither side drops tokens."""
    score = text_pairs.medquad(medquad)[1]
    data = PairDataModule(medquad, "question", "answer", batch_size=BATCH_SIZE, seed=0)
    data.setup()
    rows = islice(data.order.batches(0, 0), EPOCHS * data.order.per_epoch)
    batches = [
        (batch.items, batch.partners.items) for batch in map(data.train_set.__getitem__, rows)
    ]
    start, ours = static_encoder(), static_encoder(dropout=0)
    trials = {
        name: timed(partial(train_peer, new_peer(start), batches[:4], name, False))[1] / 4
        for name in PEER_OPTIMIZERS
    }
    best, peer = min(trials, key=trials.__getitem__), new_peer(start)
    theirs = timed(partial(train_peer, peer, batches, best, True))[1]
    own = timed(partial(train_ours, ours, data))[1]
    with torch.no_grad():
        scores = score(ours.eval()), score(partial(peer.encode, convert_to_tensor=True))
    print(f"The peer is fastest with {best}.")
    ndcg = [f"{100 * each['ndcg_at_10']:.1f}" for each in scores]
    uncached, cached = (
        f"{s:.1f} s ({s / own:.1f}x)" for s in (trials[best] * len(batches), theirs)
    )
    table = [
        ["This package", f"{own:.1f} s", ndcg[0]],
        ["`StaticEmbedding`, projected from its first four steps", uncached, ""],
        ["`StaticEmbedding`, with a cache of tokens that the script adds", cached, ndcg[1]],
    ]
    print_table(
        [f"{EPOCHS} epochs of MedQuAD, {BATCH_SIZE:,} pairs a step", "Time", "nDCG@10"], table
    )


if __name__ == "__main__":
    tune_allocator(for_training=True)
    for part in (retrieval, encoding, training):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            with quiet_lightning():
                part(*map(Path, sys.argv[1:3]))
