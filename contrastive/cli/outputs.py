"""Where a command that writes single files may write them."""

from collections.abc import Sequence
from pathlib import Path

from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.runs.outputs import COMMON_FILES, check_output, kind_of_run


def output_path(job: Job, *endings: str, header: Sequence[str] = ()) -> Path:
    """`output=`, once it is clear that writing it loses nothing."""
    path = Path(str(job.config.output)).expanduser()
    if path.suffix not in endings:
        raise UserError(f"output={path} must end in {' or '.join(endings)}.")
    check_output(path, job.inputs(), header)
    return path


def result_paths(job: Job, header: Sequence[str], *inputs: str | None) -> tuple[Path, Path]:
    """The CSV file in `output=` and the page beside it, if writing them would lose nothing."""
    table = Path(str(job.config.output)).expanduser()
    if table.suffix.lower() != ".csv":
        raise UserError(f"output={table} must end in .csv. The page is written beside it.")
    page = table.with_suffix(".html")
    if page.name in COMMON_FILES and kind_of_run(page.parent):
        raise UserError(f"The page would replace the run's own {page}. Choose another output.")
    check_output(table, inputs, header)
    check_output(page, inputs)
    return table, page
