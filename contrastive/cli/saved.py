"""What commands take from a saved run. Nothing that its files name is imported or instantiated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contrastive.cli.build import build
from contrastive.cli.help import options_of
from contrastive.cli.job import Job
from contrastive.cli.overrides import key_of, leaves, quote
from contrastive.data.splits.recorded import read_record
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.models.loading import BackboneNeeded, load_encoder
from contrastive.models.tower import Tower
from contrastive.runs.checkpoints import find_checkpoint, read_checkpoint

DATA_SETTINGS = ("root", "labels", "test_fraction", "validation_fraction", "split_seed")
TABLE_SETTINGS = ("columns", "image_dir", "unknown_labels", "query", "key")


def saved_encoder(job: Job, path: str, tower: str | None = None) -> Any:
    """The encoder or tower at `path`. A user's own architecture comes from `encoder=`."""
    try:
        encoder = load_encoder(path, tower=tower)
    except BackboneNeeded as needed:
        if not job.sets("encoder"):
            raise
        if job.config.data.image_size == "auto":
            job.config.data.image_size = needed.image_size
        built = build(job.config.encoder)
        backbone = built.backbone if isinstance(built, Encoder) else built
        return load_encoder(path, backbone, tower=tower)
    if isinstance(encoder, Tower):
        return encoder
    assert encoder.architecture is not None
    name = encoder.architecture.get("name", encoder.architecture["family"])
    if job.sets("encoder") and job.config.encoder.get("name", job.choices.get("encoder")) != name:
        raise UserError(f"{path} holds a {name}, which already defines the encoder. Drop encoder=.")
    return encoder


def saved_record(path: str) -> dict[str, Any]:
    """What a checkpoint says about its run. An export says nothing."""
    file = find_checkpoint(Path(path))
    return {} if file.suffix == ".safetensors" else read_checkpoint(file).get("run", {})


def with_data_of_run(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Add the data and views of the run in `checkpoint=`, or a sweep's first, if none is given."""
    given = {key_of(text): text.partition("=")[2] for text in overrides}
    path = given.get("checkpoint", "null")
    # Another table of pairs has the run's headings, unless it is given others.
    is_table = given.get("data") == "pairs" and path != "null"
    if is_table and not given.keys() & {"data.query", "data.key"}:
        settings = saved_record(path.strip("'\"")).get("settings", {}).get("data", {})
        roles = [role for role in ("query", "key") if role in settings]
        return [*(f"data.{role}={_as_override(settings[role])}" for role in roles), *overrides]
    if path == "null" or given.keys() & {"data", "experiment"}:
        return list(overrides)
    if sweeping and not Path(path).expanduser().exists():
        path = path.partition(",")[0]
    run = saved_record(path.strip("'\""))
    choices = run.get("choices", {})
    if choices.get("data") not in set(options_of("data")) - {"dataset"}:
        raise UserError(
            f"{path} does not say which images to use. Add data=folder data.root=DIR, or for a "
            "tower data=pairs data.root=FILE and its column."
        )
    inherited = {"data": choices["data"]}
    if choices.get("augment") in options_of("augment"):
        inherited["augment"] = choices["augment"]
    settings = run["settings"]["data"] | {"root": run["data_root"]}
    if settings.get("image_dir") and "data.root" not in given:  # it may have been relative
        settings["image_dir"] = (read_record(Path(path.strip("'\""))) or {}).get(
            "root", settings["image_dir"]
        )
    for name, value in leaves(settings):
        if name.partition(".")[0] in DATA_SETTINGS + TABLE_SETTINGS and value is not None:
            inherited[f"data.{name}"] = _as_override(value)
    return [*(f"{key}={value}" for key, value in inherited.items() if key not in given), *overrides]


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    return str(value) if isinstance(value, int | float) else quote(str(value).replace("${", r"\${"))
