"""The released name of `contrastive.reports.figures`."""

from contrastive.reports.figures import *  # noqa: F403
from contrastive.reports.figures import __all__  # noqa: F401
