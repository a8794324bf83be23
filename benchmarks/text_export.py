"""Encoding texts with MiniLM's ONNX exports, beside `SentenceTransformer.encode`.

    python benchmarks/text_export.py BANKING77 MEDQUAD    # with test.csv, and test.jsonl

Every contender runs on one thread, sorts the texts by length, and is timed with its tokenizer, by
CPU time. Each takes the faster of two batch sizes.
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
from measuring import print_table
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from torch import nn

from contrastive.encoders import Tower, text_encoder
from contrastive.models.export import export_tower

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEER = "sentence-transformers"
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


def fastest(encode: Encode, texts: list[str], sizes: tuple[int, int]) -> tuple[float, np.ndarray]:
    encode(texts[:4], batch_size=2)
    seconds = []
    for size in sizes:
        began = time.process_time()
        vectors = encode(texts, batch_size=size)
        seconds.append(time.process_time() - began)
    return len(texts) / min(seconds), vectors


def main(banking77: Path, medquad: Path) -> None:
    torch.set_num_threads(1)
    queries = [row["text"] for row in csv.DictReader((banking77 / "test.csv").open())]
    answers = [json.loads(line)["answer"] for line in (medquad / "test.jsonl").open()]
    contenders = {PEER: partial(SentenceTransformer(MODEL, device="cpu").encode)}
    with TemporaryDirectory() as scratch:
        for name, int8 in (("ONNX", False), ("ONNX with `int8=true`", True)):
            path = Path(scratch, f"{int8}.onnx")
            export_tower(Tower(text_encoder(MODEL), nn.Identity()), path, int8=int8)
            contenders[name] = onnx_encoder(path)
    works = {"Banking77": (queries[::8], (8, 32)), "MedQuAD": (answers[::24], (1, 8))}
    rows = []
    for work, (texts, sizes) in works.items():
        results = {name: fastest(encode, texts, sizes) for name, encode in contenders.items()}
        peer_speed, peer_vectors = results.pop(PEER)
        rows.append([work, PEER, f"{peer_speed:.1f}", "", ""])
        for name, (speed, vectors) in results.items():
            cosines, rate = (
                (vectors * peer_vectors).sum(1),
                f"{speed:.1f} ({speed / peer_speed:.1f}x)",
            )
            rows.append([work, name, rate, f"{cosines.mean():.3f}", f"{cosines.min():.3f}"])
    print_table(["Texts", "Encoder", "Texts a second", "Mean cosine", "Lowest"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
