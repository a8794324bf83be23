"""The files in `output=`, checked before any work."""

from pathlib import Path

from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.runs.outputs import COMMON_FILES, RUN_FILES, Output, kind_of_run


def output_file(job: Job, *endings: str) -> Output:
    """`output=`, once it is clear that writing it loses nothing."""
    path = Path(str(job.config.output)).expanduser()
    if path.suffix not in endings:
        raise UserError(f"output={path} must end in {' or '.join(endings)}.")
    return _checked(job, path)


def table_and_page(job: Job) -> tuple[Output, Output]:
    """The CSV file in `output=`, and the page beside it."""
    table = Path(str(job.config.output)).expanduser()
    if table.suffix.lower() != ".csv":
        raise UserError(f"output={table} must end in .csv. The page is written beside it.")
    return _checked(job, table), _checked(job, table.with_suffix(".html"))


def _checked(job: Job, path: Path) -> Output:
    file = path.resolve()
    is_reserved = any(file.name in names for names in (COMMON_FILES, *RUN_FILES.values()))
    if is_reserved and kind_of_run(file.parent):
        raise UserError(f"{path} belongs to the run in that folder. Choose another output.")
    (output := Output(path, job.name, job.inputs())).check()
    return output
