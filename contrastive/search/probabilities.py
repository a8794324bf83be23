"""The match probabilities that a run on pairs fitted, for a search with its towers."""

from pathlib import Path

from contrastive.data.split import ROLES
from contrastive.errors import UserError
from contrastive.evaluation.matching import MatchModel
from contrastive.reports.results import section
from contrastive.runs.checkpoints import LAST
from contrastive.runs.run_folder import RunFolder

FEW_QUERIES = 100


def saved_match_model(
    path: str, asker: str | None, searched: str | None
) -> tuple[MatchModel, list[str]] | None:
    """The model of the run whose last weights `path` names, and any doubts about it.

    Args:
        asker, searched: the towers of the queries and of the collection, where they are known.
    """
    run = Path(path).expanduser()
    run = run.parent if run.name == LAST else run
    run = run.parent if run.name == "checkpoints" else run
    if not run.is_dir() or (asker is not None and asker == searched):
        return None
    order = ROLES[::-1] if asker == "key" or searched == "query" else ROLES
    summary = RunFolder(run).read_summary()
    if not (saved := section(section(summary, "match_probability"), "_to_".join(order))):
        return None
    try:
        bias, *weights = map(float, saved["weights"])
        model, count = (
            MatchModel([bias, *weights], float(saved["temperature"])),
            int(saved["queries"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{run}/summary.json is damaged. Restore it from a copy.") from error
    rough = (
        f"The probabilities are rough: they were fitted on only {count} validation queries. "
        "A larger data.validation_fraction in training would give more."
    )
    return model, [rough] * (count < FEW_QUERIES)
