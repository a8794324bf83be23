"""Static text towers: retrieval after training, and speed beside MiniLM and sentence-transformers.

python benchmarks/static_text.py FOLDER [retrieval] [encoding] [training]

FOLDER holds medquad/{train,val,test}.jsonl and banking77/{train,test}.csv. Times are CPU seconds,
so run it on one thread.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from measuring import UNWATCHED, train
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from text_pairs import banking77, medquad
from torch.utils.data import DataLoader

from contrastive import ContrastiveModule, InfoNCE
from contrastive.encoders import static_encoder, text_encoder
from contrastive.methods import Paired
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


def retrieval(folder: Path) -> None:
    pairs = ["experiment=static_text", f"data.root={folder / 'medquad'}"]
    pairs += ["data.query=question", "data.key=answer"]
    labels = ["data=table", "encoder=static", f"data.root={folder / 'banking77'}"]
    labels += ["data.input=text", "data.positives=category"]
    first_tokens = ["query_encoder.max_length=20", "epochs=3", "optimizer.lr=0.05"]
    runs = {
        "MedQuAD": (pairs, "query_to_key"),
        "MedQuAD, 20 tokens": ([*pairs, *first_tokens, "query_encoder.dropout=0"], "query_to_key"),
        "Banking77": (labels, "item_to_item"),
    }
    for name, (overrides, way) in runs.items():
        run, seconds = timed(partial(train, *overrides, *UNWATCHED))
        start, end = (
            r["retrieval"][way]["ndcg_at_10"] for r in (run["baselines"]["untrained"], run)
        )
        print(f"{name:20} nDCG@10 {start:.1%} -> {end:.1%}, {seconds:.0f} s", flush=True)


@torch.no_grad()
def encoding(folder: Path) -> None:
    """Each encoder is new, so no text or word has been tokenized before."""
    for data in (medquad, banking77):
        score, spent = data(folder / data.__name__)[1], {}
        for name, encoder in (("MiniLM", text_encoder()), ("static", static_encoder())):
            calls: list[tuple[int, float]] = []
            found = score(partial(_encode, encoder.eval(), calls))["ndcg_at_10"]
            count, spent[name] = map(sum, zip(*calls, strict=True))
            speed = f"{count / spent[name]:8,.0f} texts a second"
            print(f"{data.__name__:10} {name:7} {speed}, untuned nDCG@10 {found:.1%}")
        print(f"{data.__name__:10} {spent['MiniLM'] / spent['static']:.0f}x", flush=True)


def _encode(encoder: Any, calls: list[tuple[int, float]], texts: list[str]) -> torch.Tensor:
    size = encoder.items_at_once()
    parts = [texts[start : start + size] for start in range(0, len(texts), size)]
    vectors, seconds = timed(lambda: torch.cat(list(map(encoder.encode_batch, parts))))
    calls.append((len(texts), seconds))
    return vectors


def train_ours(encoder: Any, batches: list[Batch]) -> None:
    module = ContrastiveModule(
        encoder,
        head=InfoNCE(TEMPERATURE),
        pairing=Paired(symmetric=False),
        optimizer=partial(RowAdagrad, lr=0.1),
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, enable_model_summary=False, **quiet)
    trainer.fit(module, DataLoader(batches, None, collate_fn=tuple))  # type: ignore[arg-type]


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


def training(folder: Path) -> None:
    """The same table, batches, loss and schedule. Neither side drops tokens."""
    pairs, score = medquad(folder / "medquad")
    steps = len(pairs) // BATCH_SIZE
    orders = (torch.randperm(len(pairs))[: steps * BATCH_SIZE] for _ in range(EPOCHS))
    rows = torch.cat(list(orders)).view(-1, BATCH_SIZE).tolist()
    batches = [([pairs[n][0] for n in own], [pairs[n][1] for n in own]) for own in rows]
    start, ours = static_encoder(), static_encoder(dropout=0)
    trials = {
        name: timed(partial(train_peer, new_peer(start), batches[:4], name, False))[1] / 4
        for name in PEER_OPTIMIZERS
    }
    best, peer = min(trials, key=trials.__getitem__), new_peer(start)
    theirs = timed(partial(train_peer, peer, batches, best, True))[1]
    own = timed(partial(train_ours, ours, batches))[1]
    with torch.no_grad():
        scores = score(ours.eval()), score(partial(peer.encode, convert_to_tensor=True))
    print(f"ours                {own:5.1f} s, nDCG@10 {scores[0]['ndcg_at_10']:.1%}")
    print(f"peer, tokens cached {theirs:5.1f} s, nDCG@10 {scores[1]['ndcg_at_10']:.1%}, {best}")
    for name, step in trials.items():
        print(f"peer as it comes    {step * len(batches):5.1f} s by its first 4 steps, {name}")
    print(f"{theirs / own:.1f}x", flush=True)


if __name__ == "__main__":
    quiet_lightning()
    torch.manual_seed(0)
    for part in (retrieval, encoding, training):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
