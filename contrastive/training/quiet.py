"""Keeping Lightning's adverts and advice, which do not apply here, off the terminal."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

LOGGERS = ("pytorch_lightning", "lightning_fabric")
HARMLESS = (
    r".*does not have many workers",
    r".*resuming from a checkpoint that ended before the epoch ended",
    r".*isinstance\(treespec, LeafSpec\)",
    r".*module\(s\) in eval mode at the start of training",
    r".*Checkpoint directory .* exists and is not empty",
    r".*is smaller than the logging interval",
    r".*used to create the checkpoint",
    r".*GPU available but not used",
    r".*The `srun` command is available",
)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's information and the warnings in `HARMLESS`. Others still show."""
    import pytorch_lightning  # noqa: F401  (importing it sets its loggers' levels)

    levels = {logger: logger.level for logger in map(logging.getLogger, LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for message in HARMLESS:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
