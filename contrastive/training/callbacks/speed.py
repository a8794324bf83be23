"""How fast a run trains, and how much of that time it waits for data."""

import time
from typing import Any

from pytorch_lightning import Callback, Trainer


class SpeedMonitor(Callback):
    """Logs speed/images_per_second since the last logged step, excluding logging and validation.

    With one of this package's data modules it also logs speed/data_wait, the fraction of that time
    spent waiting for the loader. speed/seconds and speed/samples are the totals so far.
    """

    state_key = "Monitor"  # as in released checkpoints

    def __init__(self) -> None:
        self.seconds, self.images = 0.0, 0  # over all parts of a resumed run
        self._began: float | None = None
        self._loader_clock: float | None = None
        self._row_seconds, self._row_waited, self._row_images = 0.0, 0.0, 0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        clock = getattr(trainer.train_dataloader, "seconds_waited", None)
        waited = max(0, clock - self._loader_clock) if clock and self._loader_clock else 0.0
        self._loader_clock = clock
        self._row_waited += waited
        if self._began is None:
            self._began = time.perf_counter() - waited

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._row_images += module.last_batch_size * trainer.world_size
        if not (outputs and module.logs_this_step):
            return
        outputs["loss"].item()  # waits for the device, so the clock is read after it
        self._pause()
        measures = {"speed/images_per_second": self._row_images / self._row_seconds}
        if self._loader_clock is not None:
            measures["speed/data_wait"] = self._row_waited / self._row_seconds
        self.seconds += self._row_seconds
        self.images += self._row_images
        totals = {"speed/seconds": self.seconds, "speed/samples": float(self.images)}
        module.log_dict(measures | totals, batch_size=1)
        self._row_seconds, self._row_waited, self._row_images = 0.0, 0.0, 0

    def on_validation_start(self, *_: Any) -> None:
        self._pause()

    def totals(self) -> dict[str, float]:
        rate = self.images / self.seconds if self.seconds else 0.0
        return {"images_per_second": rate, "seconds": self.seconds}

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "images": self.images}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds, self.images = state_dict["seconds"], state_dict["images"]

    def _pause(self) -> None:
        if self._began is not None:
            self._row_seconds += time.perf_counter() - self._began
        self._began = None
