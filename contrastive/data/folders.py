"""The files under a folder that may be data."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from contrastive.data.notices import some
from contrastive.errors import UserError
from contrastive.runs.outputs import COMMON_FILES, is_own_file, kind_of_run

VIEWS_PICTURE = re.compile(r"views.*\.png$")  # may be the output of `contrastive views`


SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def walk(root: Path, notes: list[str], nested: bool = True) -> Iterator[str]:
    """Visible files, in order, but none of a run's. What is passed over is added to `notes`."""

    def visit(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if any(parent.is_relative_to(real) for parent in above):  # a link that leads back up
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            notes.append(f"Could not look into {folder}: {error.strerror}.")
            return
        if any(entry.name in COMMON_FILES for entry in entries) and kind_of_run(folder):
            runs.append(prefix.rstrip("/") or str(root))
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if nested:
                    yield from visit(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            elif not (VIEWS_PICTURE.search(entry.name) and is_own_file(Path(entry))):
                yield prefix + entry.name

    runs: list[str] = []
    yield from visit(root, "", ())
    if runs:
        notes.append(f"Ignored run folders: {some(runs, 3)}.")


def file_folder(beside_table: Path, given: str | os.PathLike[str] | None) -> Path:
    """The folder `given`, which may start from the table's folder or from the working one."""
    if given is None:
        return beside_table
    path = Path(os.path.expanduser(str(given)))  # noqa: PTH111
    found = sorted({place.resolve() for place in (beside_table / path, path) if place.is_dir()})
    if not found:
        raise UserError(
            f"There is no folder {given}, here or in {beside_table}. Set data.image_dir to the "
            "folder that holds the images."
        )
    if len(found) > 1 and path.name:
        raise UserError(
            f"data.image_dir={given} could be {found[0]} or {found[1]}. Give the full path of one."
        )
    return found[0] if len(found) == 1 else (beside_table / path).resolve()
