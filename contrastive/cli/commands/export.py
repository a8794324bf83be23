"""`contrastive export`: write an encoder, or a tower of a run on pairs, for other programs."""

from pathlib import Path

from contrastive.cli.building.saved import saved_model
from contrastive.cli.job import Job
from contrastive.cli.outputs import output_path
from contrastive.models.export import export_tower
from contrastive.runs.checkpoints import BEST, LAST, find_checkpoint
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say, warn

ENDINGS = (".safetensors", ".onnx")


def run(job: Job) -> None:
    model = saved_model(job, job.config.checkpoint, job.config.get("tower"))
    output = Path(str(job.config.output)).expanduser()
    if output.suffix in ENDINGS:  # a folder's export guards it
        output = output_path(job, *ENDINGS)
    export_tower(model, output)
    say(f"Wrote {output}")
    if (file := find_checkpoint(Path(job.config.checkpoint)).absolute()).name == LAST:
        said = RunFolder(file.parents[1]).read_summary().get("warnings", [])
        if file.with_name(BEST).exists() and any(BEST in warning for warning in said):
            warn(
                "These are the run's last weights, and earlier ones validated better. To export "
                f"those, set checkpoint={file.with_name(BEST)}."
            )
