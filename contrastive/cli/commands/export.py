"""`contrastive export`: write an encoder, or a tower of a run on pairs, for other programs."""

from pathlib import Path

from contrastive.cli.building.saved import saved_model
from contrastive.cli.job import Job
from contrastive.cli.outputs import output_path
from contrastive.models.export import export_tower
from contrastive.runtime.terminal import say

ENDINGS = (".safetensors", ".onnx")


def run(job: Job) -> None:
    model = saved_model(job, job.config.checkpoint, job.config.get("tower"))
    output = Path(str(job.config.output)).expanduser()
    if output.suffix in ENDINGS:  # a folder's export guards it
        output = output_path(job, *ENDINGS)
    export_tower(model, output)
    say(f"Wrote {output}")
