"""`contrastive finetune`: `train`, with a classifier's loss on the labels."""

from dataclasses import replace

from contrastive.cli.building.data import is_pairs
from contrastive.cli.commands import train
from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.training.finetuning import check_labels_per_class

UNUSED = ("head", "noise", "method")


def run(job: Job) -> float:
    """Fine-tune, and return the objective. The run is a training run, and resumes as one."""
    config = job.config
    check_labels_per_class(config.labels_per_class)
    if is_pairs(config):
        raise UserError("finetune needs labelled items. For one column of a table, use data=table.")
    if config.checkpoint is None and not (job.sets("encoder") or config.model):
        raise UserError(
            "Name an encoder: checkpoint=RUN, model=NAME, or encoder=timm encoder.name=NAME "
            "encoder.pretrained=true."
        )
    choices = {group: option for group, option in job.choices.items() if group not in UNUSED}
    return train.run(replace(job, name="train", choices=choices))
