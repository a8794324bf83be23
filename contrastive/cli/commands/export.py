"""`contrastive export`: write an encoder, or the towers of a run on pairs, for other programs."""

import json
from contextlib import nullcontext
from pathlib import Path

from contrastive.cli.building.data import is_pairs
from contrastive.cli.building.encoders import prompted
from contrastive.cli.building.models import (
    both_towers,
    data_and_models,
    named_items,
    named_towers,
    placed,
    reduced,
    require_model,
    saved_model,
    scale_of,
)
from contrastive.cli.job import Job, output_file
from contrastive.data.splits.recorded import FILE_NAME, read_record, without_names
from contrastive.errors import UserError
from contrastive.modalities.published import export_towers, published_kinds
from contrastive.models.export import export_tower
from contrastive.models.loading import PromptNeeded, saved_kinds
from contrastive.models.tower import BOTH_SIDES, TOWERS, Model, encoder_of, narrowed
from contrastive.runs.outputs import add_to_export, check_folder
from contrastive.runtime.terminal import say

ENDINGS = (".safetensors", ".onnx")


def run(job: Job) -> None:
    require_model(job)
    config, output = job.config, Path(str(job.config.output)).expanduser()
    if not isinstance(config.int8, bool):
        raise UserError(f"int8 must be true or false, not {config.int8!r}.")
    file = output_file(job, *ENDINGS) if output.suffix in ENDINGS else None
    if file is None:
        check_folder(output, "export", job.inputs())
    kinds = (
        published_kinds(config.model) if config.model else saved_kinds(config.checkpoint).values()
    )
    is_changed = config.width or config.int8 or config.pca is not None
    record = config.checkpoint and read_record(Path(config.checkpoint))
    record = without_names(record) if record else None
    if len(set(kinds)) == 2 and not (file or config.tower or is_changed):
        towers = both_towers(job)
        export_towers(list(towers.values()), scale_of(job, towers), output)
    else:
        model = (_model if config.pca is None else _reduced_model)(job, is_folder=file is None)
        with file.staged() if file else nullcontext(output) as path:
            export_tower(narrowed(model, config.width), path, config.int8, record)
    if record and file is None:
        add_to_export(output, FILE_NAME, json.dumps(record))
    say(f"Wrote {output}")


def _reduced_model(job: Job, is_folder: bool) -> Model:
    config = job.config
    if not (job.sets("data") or job.sets("experiment") or config.data.root):
        raise UserError("pca= is fitted on data. Add some, such as data=folder data.root=DIR.")
    if not is_pairs(config):
        table, maker = named_items(job)
        data, (model,) = data_and_models(job, table, [maker])
        return reduced(job, [placed(job, model)], data)[0].cpu()
    pairs, towers = named_towers(job, trains=False)
    query, key = (
        tower.for_side(side).cpu()
        for side, tower in zip(TOWERS, reduced(job, towers, pairs), strict=True)
    )
    if is_folder and config.tower is None and _are_one(query, key):
        return query.for_side(BOTH_SIDES)
    if config.tower not in TOWERS and not (config.tower is None and query is key):
        raise UserError("Choose tower=query or tower=key. Both get the same principal axes.")
    return key if config.tower == "key" else query


def _model(job: Job, is_folder: bool) -> Model:
    config = job.config
    if config.model is None:
        try:
            return prompted(config, saved_model(job, config.checkpoint, config.tower), config.tower)
        except PromptNeeded:
            if not is_folder:
                raise
    query, key = (towers := both_towers(job)).values()
    if is_folder and config.tower is None and _are_one(query, key):
        return query.for_side(BOTH_SIDES)
    is_one = query.encoder.description() == key.encoder.description()
    if config.tower not in (*TOWERS, *[None] * is_one):
        raise UserError(
            f"Choose a side of {config.model}: tower=query for {query.kind}s, or tower=key for "
            f"{key.kind}s."
        )
    return towers[config.tower or "query"]


def _are_one(query: Model, key: Model) -> bool:
    """Whether the two sides share their weights, and differ at most in their prompts."""
    return encoder_of(query).backbone is encoder_of(key).backbone
