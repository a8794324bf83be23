"""`contrastive export`: write an encoder, or a tower of a run on pairs, for other programs."""

from pathlib import Path

from contrastive.cli.job import Job
from contrastive.cli.parts import output_path
from contrastive.cli.saved import saved_encoder
from contrastive.modalities.image.encoders.export import export_encoder
from contrastive.models.export import export_tower
from contrastive.models.tower import Tower
from contrastive.runtime.terminal import say

ENDINGS = (".safetensors", ".onnx")


def run(job: Job) -> None:
    model = saved_encoder(job, job.config.checkpoint, job.config.get("tower"))
    output = Path(str(job.config.output)).expanduser()
    if model.kind != "text" or output.suffix in ENDINGS:  # a folder's export guards it
        output = output_path(job, *ENDINGS)
    if isinstance(model, Tower):
        export_tower(model, output)
    else:
        export_encoder(model, output)
    say(f"Wrote {output}")
