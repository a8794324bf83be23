"""Tuning MiniLM on Banking77, beside sentence-transformers: speed, and retrieval afterwards.

python benchmarks/text_pairs.py FOLDER [STEPS]    # train.csv and test.csv, with text and category

Both libraries get the same network, batches, query-to-key loss, optimiser, schedule and dropout.
The peer runs in a bare loop, with the fastest of its precisions, attention kernels and losses; ours
runs in a Trainer. Tokenizing is timed for both. They take turns, and each time is the median of
three rounds.
"""

import csv
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytorch_lightning as pl
import torch
from measuring import DEVICE, print_table, seconds_of, take_turns
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses
from sentence_transformers.util import batch_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader

from contrastive import ContrastiveModule, InfoNCE
from contrastive.encoders import text_encoder
from contrastive.evaluation.retrieval import label_retrieval
from contrastive.methods import Paired
from contrastive.precision import auto_precision
from contrastive.runtime.allocator import tune_allocator
from contrastive.training.optimizers import WarmupCosine
from contrastive.training.quiet import quiet_lightning

MODEL, RATE, TEMPERATURE = "sentence-transformers/all-MiniLM-L6-v2", 5e-5, 0.05
PEER, BATCH_SIZE = "sentence-transformers", 64
ADAMW = partial(torch.optim.AdamW, lr=RATE, weight_decay=0.01, fused=True)
IS_MIXED = auto_precision(DEVICE) == "bf16-mixed"


class PeerSettings(NamedTuple):
    is_mixed: bool  # whether it runs in bfloat16
    attention: str
    mini_batch: int | None = None  # that of its cached loss


PEER_SETTINGS = {
    PeerSettings(False, "sdpa"),
    PeerSettings(IS_MIXED, "sdpa"),
    PeerSettings(IS_MIXED, "eager"),
    PeerSettings(IS_MIXED, "eager", 8),
}

Batch = tuple[list[str], list[str]]
Encode = Callable[[list[str]], Tensor]
Score = Callable[[Encode], dict[str, float]]


def banking77(folder: Path) -> tuple[list[tuple[str, str]], Score]:
    """Two queries of one intent are a pair. Each test query searches the other test queries."""
    train, test = (
        list(csv.DictReader((folder / f"{split}.csv").open())) for split in ("train", "test")
    )
    intents: dict[str, list[str]] = {}
    for row in train:
        intents.setdefault(row["category"], []).append(row["text"])
    orders = [random.sample(texts, len(texts)) for texts in intents.values()]
    pairs = [(texts[place - 1], text) for texts in orders for place, text in enumerate(texts)]
    labels = torch.tensor([list(intents).index(row["category"]) for row in test])
    return pairs, lambda encode: label_retrieval(encode([row["text"] for row in test]), labels)


def new_peer(settings: PeerSettings) -> SentenceTransformer:
    options = {"attn_implementation": settings.attention}
    return SentenceTransformer(MODEL, device=str(DEVICE), model_kwargs=options).train()


def train_peer(model: SentenceTransformer, settings: PeerSettings, batches: list[Batch]) -> None:
    loss = losses.MultipleNegativesRankingLoss(model, scale=1 / TEMPERATURE)
    if settings.mini_batch:
        loss = losses.CachedMultipleNegativesRankingLoss(
            model, scale=1 / TEMPERATURE, mini_batch_size=settings.mini_batch
        )
    optimizer, schedule = ADAMW(model.parameters()), WarmupCosine()
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = RATE * schedule((step + 0.5) / len(batches))
        # Sorted, so that each of the cached loss's mini-batches needs little padding.
        columns = zip(*sorted(zip(*batch, strict=True), key=lambda p: len(p[1])), strict=True)
        inputs = [batch_to_device(model.preprocess(list(c)), DEVICE) for c in columns]
        with torch.autocast(DEVICE.type, torch.bfloat16, settings.is_mixed):
            value = loss(inputs, None)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()


def fastest_peer(batches: list[Batch]) -> PeerSettings:
    trials = {each: partial(train_peer, new_peer(each), each, batches) for each in PEER_SETTINGS}
    seconds = take_turns({each: partial(seconds_of, trial) for each, trial in trials.items()})
    print("sentence-transformers, seconds for one step:", seconds, flush=True)
    return min(seconds, key=seconds.__getitem__)


def peer(batches: list[Batch], settings: PeerSettings) -> tuple[nn.Module, float]:
    model = new_peer(settings)
    return model[0].auto_model, seconds_of(partial(train_peer, model, settings, batches))


def ours(batches: list[Batch]) -> tuple[nn.Module, float]:
    encoder = text_encoder(MODEL, lr_scale=1)
    module = ContrastiveModule(
        encoder,
        key_encoder=encoder,
        projector=nn.Identity(),
        head=InfoNCE(TEMPERATURE),
        pairing=Paired(symmetric=False),
        optimizer=ADAMW,
    )
    with quiet_lightning():
        trainer = pl.Trainer(
            max_epochs=1, devices=1, precision=auto_precision(DEVICE), barebones=True
        )
        seconds = seconds_of(partial(trainer.fit, module, DataLoader(batches, batch_size=None)))
    return encoder.backbone.model, seconds


def ndcg(model: nn.Module | None, score: Score) -> str:
    """Every model's weights go through the same encoder."""
    encoder = text_encoder(MODEL).to(DEVICE).eval()
    if model is not None:
        weights = {k: v for k, v in model.state_dict().items() if not k.startswith("pooler")}
        encoder.backbone.model.load_state_dict(weights)

    def encode(texts: list[str]) -> Tensor:
        order = torch.tensor([len(text) for text in texts]).argsort()
        parts = encoder.prepare(texts)[order].to(DEVICE).split(128)
        with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16, IS_MIXED):
            return torch.cat([encoder.features(part) for part in parts]).cpu()[order.argsort()]

    return f"{100 * score(encode)['ndcg_at_10']:.1f}"


def main(folder: str, steps: str = "20") -> None:
    tune_allocator()
    pl.seed_everything(0, verbose=False)
    pairs, score = banking77(Path(folder))
    pairs = random.sample(pairs, BATCH_SIZE * int(steps))
    groups = [pairs[start : start + BATCH_SIZE] for start in range(0, len(pairs), BATCH_SIZE)]
    batches = [([query for query, _ in group], [key for _, key in group]) for group in groups]
    contenders = {PEER: partial(peer, settings=fastest_peer(batches[:1])), "This package": ours}
    tuned = {}

    def turn(name: str) -> float:
        torch.manual_seed(0)
        tuned[name], seconds = contenders[name](batches)
        print(f"{name}: {seconds:.1f} s", flush=True)
        return seconds

    seconds = take_turns({name: partial(turn, name) for name in contenders})
    rows = [
        [name, f"{len(pairs) / each:.1f}", f"{seconds[PEER] / each:.1f}x", ndcg(tuned[name], score)]
        for name, each in seconds.items()
    ]
    header = [f"{steps} steps of {BATCH_SIZE} pairs", "Pairs a second", "Speed", "nDCG@10"]
    print_table(header, [["Untuned", "", "", ndcg(None, score)], *rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
