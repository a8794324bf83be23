"""The run folder, and the dashboards that follow a run."""

from contrastive.tracking.dashboard import Dashboard
from contrastive.tracking.tensorboard_dashboard import TensorBoard
from contrastive.tracking.wandb_dashboard import Wandb

__all__ = ["Dashboard", "TensorBoard", "Wandb"]
