"""Encoding texts with MiniLM's ONNX exports, beside `SentenceTransformer.encode`.

    python benchmarks/text_export.py BANKING77 MEDQUAD    # with test.csv, and test.jsonl

Every contender runs on one thread, sorts the texts by length, and is timed with its tokenizer, by
CPU time. Each takes the faster of two batch sizes, as the median of three turns.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from measuring import print_table, race
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from torch import nn

from contrastive.encoders import Tower, text_encoder
from contrastive.models.export import export_tower

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEER, INT8 = "sentence-transformers", "With `int8=true`"
Encode = Callable[..., np.ndarray]  # texts and a batch_size -> unit vectors


def onnx_encoder(path: Path) -> Encode:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])

    def encode(texts: list[str], batch_size: int) -> np.ndarray:
        rows = [row.ids for row in tokenizer.encode_batch_fast(texts)]
        order, found = np.argsort([len(row) for row in rows]), []
        for start in range(0, len(rows), batch_size):
            batch = [rows[place] for place in order[start : start + batch_size]]
            ids = np.array([row + [-1] * (len(batch[-1]) - len(row)) for row in batch])
            inputs = {"input_ids": ids.clip(0), "attention_mask": (ids >= 0).astype(np.int64)}
            found += session.run(None, inputs)
        return np.concatenate(found)[order.argsort()]

    return encode


def speeds(
    contenders: dict[str, Encode], texts: list[str], sizes: tuple[int, int]
) -> dict[str, float]:
    """Each one's texts a second, at the faster of the batch sizes."""
    works = {
        (name, size): partial(encode, texts, batch_size=size)
        for name, encode in contenders.items()
        for size in sizes
    }
    seconds = race(works, rounds=3, clock=time.process_time)
    return {name: len(texts) / min(seconds[name, size] for size in sizes) for name in contenders}


def main(banking77: Path, medquad: Path) -> None:
    torch.set_num_threads(1)
    queries = [row["text"] for row in csv.DictReader((banking77 / "test.csv").open())]
    answers = [json.loads(line)["answer"] for line in (medquad / "test.jsonl").open()]
    contenders = {PEER: partial(SentenceTransformer(MODEL, device="cpu").encode)}
    with TemporaryDirectory() as scratch:
        for name, int8 in (("ONNX", False), (INT8, True)):
            path = Path(scratch, f"{int8}.onnx")
            export_tower(Tower(text_encoder(MODEL), nn.Identity()), path, int8=int8)
            contenders[name] = onnx_encoder(path)
    works = {"Banking77": (queries[::16], (8, 32)), "MedQuAD": (answers[::72], (1, 8))}
    rows = []
    for work, (texts, sizes) in works.items():
        rates, vectors = speeds(contenders, texts, sizes), contenders[PEER](texts)
        peer = rates.pop(PEER)
        cosines = (contenders[INT8](texts, batch_size=sizes[0]) * vectors).sum(1)
        ratios = (f"{rate / peer:.1f}x" for rate in rates.values())
        rows.append([work, f"{peer:.0f}", *ratios, f"{cosines.min():.3f}"])
    print_table(["Texts", f"{PEER}, texts a second", *rates, "Its lowest cosine"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
