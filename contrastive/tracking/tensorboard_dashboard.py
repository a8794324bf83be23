"""TensorBoard event files, in the run's folder."""

import json
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from contrastive.errors import import_extra
from contrastive.runs.run_folder import RunFolder, plain
from contrastive.runtime.terminal import say
from contrastive.tracking.dashboard import Dashboard, never_fatal


class TensorBoard(Dashboard):
    """Logs to TensorBoard. `user_images=False` leaves out the figures that show your data."""

    def __init__(self, user_images: bool = True) -> None:
        import_extra("tensorboard", "tensorboard")
        self.user_images = user_images
        self._writer: Any = None

    @never_fatal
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

    @never_fatal
    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._writer:
            for name, value in metrics.items():
                self._writer.add_scalar(name, value, step)

    @never_fatal
    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if self._writer and (self.user_images or not shows_user_images):
            import numpy as np
            from PIL import Image

            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            self._writer.add_image(f"pictures/{name}", pixels, step, dataformats="HWC")

    @never_fatal
    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._writer:
            brief = {key: value for key, value in summary.items() if key != "confusion"}
            self._writer.add_text("summary", _code_block(brief), summary.get("steps"))

    @never_fatal
    def finish(self, exit_code: int) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def _code_block(values: Mapping[str, Any]) -> str:
    return textwrap.indent(json.dumps(plain(values), indent=2), "    ")
