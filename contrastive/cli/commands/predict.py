"""`contrastive predict`: label new items with a run's saved probe, or by the classes' names."""

from contrastive.cli.building.data import data_options, make_items
from contrastive.cli.building.models import (
    both_towers,
    placed,
    require_model,
    saved_model,
    scale_of,
)
from contrastive.cli.job import Job, table_and_page
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.predict import results
from contrastive.predict.classifier import Classifier, check_classes, zero_shot_classifier
from contrastive.predict.saving import find_probe, read_classifier
from contrastive.runtime.terminal import counted, say, warn


def run(job: Job) -> None:
    config = job.config
    table, page = table_and_page(job)
    classifier, source = _probe(job) if config.classes is None else _zero_shot(job)
    placed(job, classifier.encoder)
    found = classifier.predict(source, **data_options(config))

    table.write_csv(results.prediction_table(found))
    page.write(results.prediction_page(found, classifier, table.path.name))
    for warning in results.calibration_warnings(classifier):
        warn(warning)
    noun = source.column.modality.plural
    is_any_fitted = found.fitted is not None and found.fitted.any()
    unfitted = " that the probe was not fitted on" if is_any_fitted else ""
    for split, (share, count) in results.agreement(found, classifier).items():
        say(f"Agreement with the given labels: {share:.1%} of {count:,} {split} {noun}{unfitted}")
    say(f"Wrote {counted(len(found.rows), 'label')} to {table.path}\nPage: {page.path}")


def _probe(job: Job) -> tuple[Classifier, Table]:
    if job.config.checkpoint is None:
        raise UserError(
            "Name the run of `train` or `probe` whose probe to use: checkpoint=RUN. For labels "
            "without examples, give model=NAME and classes=[...]."
        )
    file = find_probe(job.config.checkpoint)
    classifier = read_classifier(file, lambda: saved_model(job, str(file)))
    return classifier, make_items(job, classifier.encoder.kind)


def _zero_shot(job: Job) -> tuple[Classifier, Table]:
    """The tower of the data's kind reads the items, and the other one the names of the classes."""
    require_model(job)
    classes, template = (job.settings()[key] for key in ("classes", "template"))
    check_classes(classes, template)
    source, towers = make_items(job), both_towers(job)
    items, names = sorted(towers.values(), key=lambda tower: tower.kind != source.column.kind)
    if not modality_of(names.kind).reads_words:
        raise UserError(
            f"Labels without examples need a tower for the {source.column.modality.plural} and "
            "one that reads the names of the classes. Name a model such as SigLIP."
        )
    temperature = scale_of(job, towers).temperature
    return zero_shot_classifier(items, names, classes, template, temperature), source
