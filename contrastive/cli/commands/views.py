"""`contrastive views`: draw the augmentations without training."""

from contrastive.cli.building.data import make_data, make_items
from contrastive.cli.building.encoders import make_views, settle, settle_sizes
from contrastive.cli.job import Job, output_file
from contrastive.runtime.terminal import say
from contrastive.training.results.items import views_picture


def run(job: Job) -> None:
    config, output, table = job.config, output_file(job, ".png"), make_items(job)
    settle(job, "encoder", column := table.column)
    settle_sizes(job, table)
    views = make_views(config, column.modality)
    picture = views_picture(views, make_data(job, table), config.seed)
    output.write(picture)
    say(f"Wrote {output.path}")
