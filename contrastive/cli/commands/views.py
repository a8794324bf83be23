"""`contrastive views`: draw the augmentations without training."""

from contrastive.cli.build import build
from contrastive.cli.image_size import settle_image_size
from contrastive.cli.job import Job
from contrastive.cli.parts import make_data, make_source, output_path
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import say
from contrastive.training.tasks.image_pictures import views_picture


def run(job: Job) -> None:
    output, source = output_path(job, ".png"), make_source(job)
    settle_image_size(job.config, source)
    picture = views_picture(
        build(job.config.augment), make_data(job, source).train, job.config.seed
    )
    with atomic_write(output) as file:
        file.write(picture)
    say(f"Wrote {output}")
