"""The towers of `model=` or `checkpoint=`, for commands that have no table of pairs."""

from torch import nn

from contrastive.cli.building.build import build
from contrastive.cli.building.encoders import set_prompts
from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.modalities.published import Scale, published_kinds, published_scale, saved_scale
from contrastive.models.loading import load_towers
from contrastive.models.tower import TOWERS, Tower, encoder_of


def both_towers(job: Job) -> dict[str, Tower]:
    """By "query" and "key". A model with one encoder serves both, each with its own prompt."""
    config = job.config
    if config.model is None:
        models = load_towers(config.checkpoint)
    else:
        size = config.data.image_size if job.sets("data.image_size") else "auto"
        kinds = published_kinds(config.model)
        built = [build(config.encoder, kind=kind, image_size=size) for kind in kinds]
        models = dict(zip(TOWERS, (built[0], built[-1]), strict=True))
    towers = {
        side: model if isinstance(model, Tower) else Tower(model, nn.Identity())
        for side, model in models.items()
    }
    set_prompts(config, *map(encoder_of, towers.values()))
    return {side: tower.for_side(side).eval() for side, tower in towers.items()}


def scale_of(job: Job, towers: dict[str, Tower]) -> Scale:
    if job.config.model is None:
        return saved_scale(job.config.checkpoint)
    return published_scale(job.config.model) or Scale(towers["key"].encoder.default_temperature)


def require_model(job: Job) -> None:
    if job.config.checkpoint is None and job.config.model is None:
        raise UserError("Name a run in checkpoint=RUN, or a published model in model=NAME.")
