"""`contrastive export`: write an encoder for other programs."""

from contrastive.cli.job import Job
from contrastive.cli.parts import output_path
from contrastive.cli.saved import saved_encoder
from contrastive.encoders.export import export_encoder
from contrastive.terminal import say


def run(job: Job) -> None:
    output = output_path(job, ".safetensors", ".onnx")
    export_encoder(saved_encoder(job, job.config.checkpoint), output)
    say(f"Wrote {output}")
