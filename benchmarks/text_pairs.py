"""Tuning MiniLM on text pairs, beside sentence-transformers: speed, and retrieval afterwards.

python benchmarks/text_pairs.py banking77 FOLDER [STEPS]    # train.csv, test.csv: text, category
python benchmarks/text_pairs.py medquad FOLDER [STEPS]      # train.jsonl, test.jsonl

Both libraries get the same batches, rate, schedule, temperature and dropout. The peer runs in a
bare loop, with the fastest of its precisions, attention kernels and losses; ours runs in a Trainer.
Tokenizing is timed for both.
"""

import csv
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from measuring import DEVICE, now, print_table
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses
from sentence_transformers.util import batch_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader

from contrastive import NCE, ContrastiveModule, InfoNCE
from contrastive.encoders import text_encoder
from contrastive.evaluation.retrieval import label_retrieval, retrieval_metrics
from contrastive.precision import auto_precision
from contrastive.runtime.allocator import tune_allocator
from contrastive.training.optimizers import WarmupCosine
from contrastive.training.quiet import quiet_lightning

MODEL, RATE, TEMPERATURE = "sentence-transformers/all-MiniLM-L6-v2", 5e-5, 0.05
BATCH_SIZE_AND_STEPS = {"banking77": (64, 30), "medquad": (32, 16)}
TITLES = {"banking77": "Banking77", "medquad": "MedQuAD"}
METRICS = ("hit_at_1", "ndcg_at_10", "map")
ADAMW = partial(torch.optim.AdamW, lr=RATE, weight_decay=0.01, fused=True)
IS_MIXED = auto_precision(DEVICE) == "bf16-mixed"
PEER_SETTINGS = [  # bfloat16, attention, and the mini-batch size of the cached loss
    (False, "sdpa", None),
    *([(True, "sdpa", None), (True, "eager", None)] if IS_MIXED else []),
    (IS_MIXED, "eager", 8),
]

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


def medquad(folder: Path) -> tuple[list[tuple[str, str]], Score]:
    """Each test question searches the test answers."""
    train, test = (
        [(row["question"], row["answer"]) for row in map(json.loads, (folder / name).open())]
        for name in ("train.jsonl", "test.jsonl")
    )
    questions, answers = (sorted(set(column)) for column in zip(*test, strict=True))
    relevant = torch.tensor([(questions.index(q), answers.index(a)) for q, a in test])
    return train, lambda encode: retrieval_metrics(encode(questions), encode(answers), relevant)


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    seconds, wall, cpu = {}, now(), time.process_time()
    yield seconds
    seconds |= {"wall": now() - wall, "cpu": time.process_time() - cpu}


def train_peer(batches: list[Batch], settings: tuple[Any, ...]) -> tuple[Any, dict[str, float]]:
    is_mixed, attention, mini_batch = settings
    options = {"attn_implementation": attention}
    model = SentenceTransformer(MODEL, device=str(DEVICE), model_kwargs=options).train()
    loss = losses.MultipleNegativesRankingLoss(model, scale=1 / TEMPERATURE)
    if mini_batch:
        loss = losses.CachedMultipleNegativesRankingLoss(
            model, scale=1 / TEMPERATURE, mini_batch_size=mini_batch
        )
    optimizer, schedule = ADAMW(model.parameters()), WarmupCosine()
    with timed() as seconds:
        for step, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = RATE * schedule((step + 0.5) / len(batches))
            # Sorted, so that each of the cached loss's mini-batches needs little padding.
            columns = zip(*sorted(zip(*batch, strict=True), key=lambda p: len(p[1])), strict=True)
            inputs = [batch_to_device(model.preprocess(list(c)), DEVICE) for c in columns]
            with torch.autocast(DEVICE.type, torch.bfloat16, is_mixed):
                value = loss(inputs, None)
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
    return model[0].auto_model, seconds


def train_ours(batches: list[Batch], head: Any) -> tuple[Any, dict[str, float]]:
    encoder = text_encoder(MODEL, lr_scale=1)
    module = ContrastiveModule(
        encoder, key_encoder=encoder, projector=nn.Identity(), head=head, optimizer=ADAMW
    )
    with quiet_lightning():
        trainer = pl.Trainer(
            max_epochs=1, devices=1, precision=auto_precision(DEVICE), barebones=True
        )
        with timed() as seconds:
            trainer.fit(module, DataLoader(batches, batch_size=None))
    return encoder.backbone.model, seconds


def measure(model: nn.Module | None, score: Score) -> list[str]:
    """Every model's weights go through the same encoder."""
    encoder = text_encoder(MODEL).to(DEVICE).eval()
    if model is not None:
        weights = {k: v for k, v in model.state_dict().items() if not k.startswith("pooler")}
        encoder.backbone.model.load_state_dict(weights)

    def encode(texts: list[str]) -> Tensor:
        lengths, order = torch.tensor([len(text) for text in texts]).sort()
        parts = encoder.prepare(texts)[order].to(DEVICE).split(16 if lengths[-1] > 500 else 128)
        with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16, IS_MIXED):
            return torch.cat([encoder.features(part) for part in parts]).cpu()[order.argsort()]

    scores = score(encode)
    return [f"{100 * scores[metric]:.1f}" for metric in METRICS]


def main(name: str, folder: str, steps: str | None = None) -> None:
    tune_allocator()
    pl.seed_everything(0, verbose=False)
    pairs, score = {"banking77": banking77, "medquad": medquad}[name](Path(folder))
    size, default_steps = BATCH_SIZE_AND_STEPS[name]
    pairs = random.sample(pairs, size * int(steps or default_steps))
    groups = [pairs[start : start + size] for start in range(0, len(pairs), size)]
    batches = [([query for query, _ in group], [key for _, key in group]) for group in groups]
    rows = [["The pretrained start", "", *measure(None, score)]]

    train_peer([(["warm"] * 8, ["up"] * 8)], PEER_SETTINGS[-1])
    trials = {settings: train_peer(batches[:1], settings)[1]["cpu"] for settings in PEER_SETTINGS}
    print("sentence-transformers, CPU seconds for one step:", trials)
    contenders = {
        "sentence-transformers": partial(train_peer, settings=min(trials, key=trials.__getitem__)),
        "InfoNCE": partial(train_ours, head=InfoNCE(temperature=TEMPERATURE)),
        "`head=nce_anchor`": partial(
            train_ours, head=NCE(TEMPERATURE, "anchor", noise_ratio="auto")
        ),
    }
    peer = None
    for contender, train in contenders.items():
        model, seconds = train(batches)
        speed = len(pairs) / seconds["wall"]
        ratio = f" ({speed / peer:.1f}x)" if peer else ""
        peer = peer or speed
        rows.append([contender, f"{speed:.1f}{ratio}", *measure(model, score)])
    title = f"{TITLES[name]}, {len(batches)} steps of {size} pairs"
    print_table([title, "Pairs a second", *(f"`{metric}`" for metric in METRICS)], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
