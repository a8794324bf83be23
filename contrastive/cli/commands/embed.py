"""`contrastive embed`: write the features of every readable image, or a tower's vectors."""

from typing import Any

import numpy as np

from contrastive.cli.embed_tower import embed_tower
from contrastive.cli.job import Job
from contrastive.cli.pairs import is_pairs
from contrastive.cli.parts import choose_device, make_source, named_encoder, output_path
from contrastive.evaluation.originals import encode_originals
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import say, warn


def run(job: Job) -> None:
    output = output_path(job, ".npz")
    embed = embed_tower if job.config.tower or is_pairs(job.config) else _embed_images
    with atomic_write(output) as file:  # opened first, so that a bad path costs no waiting
        arrays: dict[str, Any] = embed(job)
        np.savez(file, **arrays)
    count, width = arrays["embeddings"].shape
    say(f"Wrote {count:,} embeddings of width {width} to {output}")


def _embed_images(job: Job) -> dict[str, np.ndarray]:
    config, source = job.config, make_source(job)
    encoder = named_encoder(job, source).to(choose_device(config.trainer.accelerator))
    for note in source.notes:
        say(note)
    for warning in source.warnings:
        warn(warning)
    embeddings, rows = encode_originals(
        encoder, source, config.data.max_unreadable, config.data.workers
    )
    return {
        "embeddings": embeddings.numpy(),
        "paths": np.array([source.paths[row] if source.paths else str(row) for row in rows]),
        "root": np.array(str(source.root) if source.paths else ""),
        "labels": source.labels[rows].numpy(),
        "classes": np.array(source.classes, dtype=str),
    }
