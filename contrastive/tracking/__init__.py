"""What a run leaves behind and shows: its folder, dashboards, figures and reports."""

from contrastive.tracking import figures
from contrastive.tracking.dashboard import Dashboard
from contrastive.tracking.page import data_uri, render_page
from contrastive.tracking.report import write_report
from contrastive.tracking.results import results_table
from contrastive.tracking.run_folder import RunFolder
from contrastive.tracking.tensorboard_dashboard import TensorBoard
from contrastive.tracking.wandb_dashboard import Wandb

__all__ = [
    "Dashboard",
    "RunFolder",
    "TensorBoard",
    "Wandb",
    "data_uri",
    "figures",
    "render_page",
    "results_table",
    "write_report",
]
