"""What a run leaves behind and shows: its folder, dashboards, figures and reports."""

from contrastive.tracking.dashboard import Dashboard
from contrastive.tracking.tensorboard_dashboard import TensorBoard
from contrastive.tracking.wandb_dashboard import Wandb

__all__ = ["Dashboard", "TensorBoard", "Wandb"]
