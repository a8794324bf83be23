"""What commands take from a saved run. Nothing that its files name is imported or instantiated."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from contrastive.checkpoints import find_checkpoint, read_checkpoint
from contrastive.cli.help import CONF
from contrastive.cli.job import Job, build
from contrastive.cli.overrides import key_of, quote
from contrastive.encoders import Encoder, load_encoder
from contrastive.errors import UserError

DATA_SETTINGS = ("root", "labels", "test_fraction", "validation_fraction", "split_seed")


def saved_encoder(job: Job, path: str) -> Encoder:
    """The encoder at `path`. A user's own architecture comes from `encoder=`."""
    backbone = None
    if job.sets("encoder"):
        image_size = job.config.data.image_size
        if image_size == "auto":  # only to build it; the saved size is the one used
            job.config.data.image_size = OmegaConf.select(job.config, "recipe.photo_size")
        built = build(job.config.encoder)
        job.config.data.image_size = image_size
        backbone = None if isinstance(built, Encoder) else built
    return load_encoder(path, backbone)


def with_data_of_run(overrides: Sequence[str]) -> list[str]:
    """Add the data settings of the run in `checkpoint=`, where the overrides give none."""
    given = {key_of(text): text.partition("=")[2].strip("'\"") for text in overrides}
    if given.get("checkpoint", "null") == "null" or "experiment" in given:
        return list(overrides)
    file = find_checkpoint(Path(given["checkpoint"]))
    run = {} if file.suffix == ".safetensors" else read_checkpoint(file).get("run", {})
    choice = run.get("choices", {}).get("data")
    if choice not in {path.stem for path in (CONF / "data").glob("*.yaml")} - {"dataset"}:
        raise UserError(f"{file} does not say which images to use. Add data=folder data.root=DIR.")
    settings = run["settings"]["data"] | {"root": run["data_root"]}
    inherited = [f"data={choice}"]
    for name in DATA_SETTINGS:
        if f"data.{name}" not in given and (value := settings[name]) is not None:
            text = (
                value if isinstance(value, int | float) else quote(str(value).replace("${", r"\${"))
            )
            inherited.append(f"data.{name}={text}")
    return [*inherited, *overrides]
