"""`contrastive finetune`: `train`, with a classifier's loss on the labels."""

from dataclasses import replace

from contrastive.cli.building.data import is_pairs
from contrastive.cli.commands import train
from contrastive.cli.config.overrides import key_of
from contrastive.cli.job import Job, escaped
from contrastive.errors import UserError
from contrastive.training.finetuning import check_labels_per_class

UNUSED = ("head", "noise", "method", "projector", "widths", "init_from")


def run(job: Job) -> float:
    """Fine-tune, and return the objective. The run is a training run, and resumes as one."""
    config = job.config
    check_labels_per_class(config.labels_per_class)
    for key in map(key_of, job.overrides):
        if key.partition(".")[0] in UNUSED:
            raise UserError(f"finetune trains checkpoint= with a classifier alone. Drop {key}=.")
    if is_pairs(config):
        raise UserError("finetune needs labelled items. For one column of a table, use data=table.")
    if config.checkpoint is None and not (job.sets("encoder") or config.model):
        raise UserError(
            "Name an encoder: checkpoint=RUN, model=NAME, or encoder=timm encoder.name=NAME "
            "encoder.pretrained=true."
        )
    config.init_from = escaped(config.checkpoint)
    choices = {group: option for group, option in job.choices.items() if group not in UNUSED}
    return train.run(replace(job, name="train", choices=choices))
