"""`contrastive predict`: label new items with a run's saved probe."""

from contrastive.cli.building.items import data_options, make_listing, placed
from contrastive.cli.building.saved import saved_model
from contrastive.cli.job import Job
from contrastive.cli.outputs import result_paths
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
    classifier = read_classifier(file, lambda: saved_model(job, str(file)))
    placed(job, classifier.encoder)
    source = make_listing(job, classifier.encoder.kind)
    for note in source.notes:
        say(note)
    found = classifier.predict(source, **data_options(config))

    write_csv(table, results.prediction_table(found))
    write_text(page, results.prediction_page(found, classifier, table.name))
    for warning in results.calibration_warnings(classifier):
        warn(warning)
    noun = source.column().modality.plural
    for split, (share, count) in results.agreement(found, classifier.classes).items():
        say(f"Agreement with the given labels: {share:.1%} of {count:,} {split} {noun}")
    say(f"Wrote {len(found.rows):,} labels to {table}\nPage: {page}")
