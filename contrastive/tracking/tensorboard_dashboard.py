"""TensorBoard event files, in the run's folder."""

import json
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from contrastive.errors import import_extra
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say
from contrastive.tracking.dashboard import Dashboard


class TensorBoard(Dashboard):
    """Logs to TensorBoard. `user_images=True` adds the figures that show items or classes."""

    def __init__(self, user_images: bool = False) -> None:
        import_extra("tensorboard", "tensorboard")
        self.user_images = user_images
        self._writer: Any = None

    def start(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        run_id: str,
        group: str | None = None,
        job_type: str = "train",
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # A resumed run hides the points that metrics.csv has dropped.
        rows = folder.read_metrics()
        first_new_step = int(rows[-1]["step"]) + 1 if rows else None
        self._writer = SummaryWriter(folder.tensorboard, purge_step=first_new_step, flush_secs=10)
        self._writer.add_text("config", _code_block(config))
        say(f"To watch: tensorboard --logdir {shlex.quote(str(folder.tensorboard))}")

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._writer:
            for name, value in metrics.items():
                self._writer.add_scalar(name, value, step)

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if self._writer:
            import numpy as np
            from PIL import Image

            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            self._writer.add_image(f"pictures/{name}", pixels, step, dataformats="HWC")

    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._writer:
            self._writer.add_text("summary", _code_block(summary), summary.get("steps"))

    def finish(self, exit_code: int) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def _code_block(values: Mapping[str, Any]) -> str:
    return textwrap.indent(json.dumps(values, indent=2), "    ")
