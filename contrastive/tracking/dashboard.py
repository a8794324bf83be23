"""What a run tells a live dashboard."""

from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import warn

Method = TypeVar("Method", bound=Callable[..., None])


class Dashboard:
    """The base class of dashboards such as wandb. Its methods do nothing.

    A subclass overrides those that it supports, and decorates them with `@never_fatal` so that a
    failure does not stop the run.
    """

    wants_encoder = False
    has_failed = False

    def start(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        run_id: str,
        group: str | None = None,
        job_type: str = "train",
    ) -> None:
        """Begin a run, or continue the one that had this `run_id`."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add a point to each of these curves."""

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        """Show a PNG file."""

    def summarise(self, summary: Mapping[str, Any]) -> None:
        """Record what summary.json holds."""

    def encoder(self, path: Path) -> None:
        """Keep an exported encoder. Worth calling only if `wants_encoder`."""

    def finish(self, exit_code: int) -> None:
        """End the run, however it went."""


def never_fatal(method: Method) -> Method:
    """Turn a dashboard's first failure into a warning, and pass over its later ones."""

    @wraps(method)
    def guarded(self: Dashboard, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            if not self.has_failed:
                self.has_failed = True
                warn(
                    f"The {type(self).__name__} dashboard failed and may be incomplete "
                    f"({type(error).__name__}: {error}). The run goes on, and its folder "
                    "keeps every result."
                )

    return cast(Method, guarded)
