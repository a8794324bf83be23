"""`contrastive predict`: label new images with a run's saved probe."""

from contrastive.cli.job import Job
from contrastive.cli.parts import choose_device, make_source
from contrastive.cli.results import result_paths
from contrastive.cli.saved import saved_encoder
from contrastive.errors import UserError
from contrastive.predict import results
from contrastive.predict.saving import find_probe, read_classifier
from contrastive.runtime.files import write_csv, write_text
from contrastive.runtime.terminal import say, warn


def run(job: Job) -> None:
    config = job.config
    if config.checkpoint is None:
        raise UserError("Name the run of `train` or `probe` whose probe to use: checkpoint=RUN.")
    file = find_probe(config.checkpoint)
    table, page = result_paths(job, results.HEADER, config.data.root)
    classifier = read_classifier(file, lambda: saved_encoder(job, str(file)))
    classifier.encoder.to(choose_device(config.trainer.accelerator))
    source = make_source(job)
    for note in source.notes:
        say(note)
    found = classifier.predict(source, config.data.max_unreadable, config.data.workers)

    write_csv(table, results.prediction_table(found))
    write_text(page, results.prediction_page(found, classifier, table.name))
    for warning in results.calibration_warnings(classifier):
        warn(warning)
    for split, (share, count) in results.agreement(found, classifier.classes).items():
        say(f"Agreement with the given labels: {share:.1%} of {count:,} {split} images")
    say(f"Wrote {len(found.rows):,} labels to {table}\nPage: {page}")
