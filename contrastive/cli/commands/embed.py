"""`contrastive embed`: write the features of every readable image."""

import numpy as np

from contrastive.cli.job import Job
from contrastive.cli.parts import choose_device, make_source, named_encoder, output_path
from contrastive.evaluation.originals import encode_originals
from contrastive.files import atomic_write
from contrastive.terminal import say, warn


def run(job: Job) -> None:
    config, output = job.config, output_path(job, ".npz")
    source = make_source(job)
    encoder = named_encoder(job, source).to(choose_device(config.trainer.accelerator))
    for note in source.notes:
        say(note)
    for warning in source.warnings:
        warn(warning)
    with atomic_write(output) as file:  # opened first, so that a bad path costs no waiting
        embeddings, rows = encode_originals(
            encoder, source, config.data.max_unreadable, config.data.workers
        )
        np.savez(
            file,
            embeddings=embeddings.numpy(),
            paths=np.array([source.paths[row] if source.paths else str(row) for row in rows]),
            root=np.array(str(source.root) if source.paths else ""),
            labels=source.labels[rows].numpy(),
            classes=np.array(source.classes, dtype=str),
        )
    say(f"Wrote {len(rows):,} embeddings of width {embeddings.shape[1]} to {output}")
