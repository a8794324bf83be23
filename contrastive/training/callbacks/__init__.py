"""One callback for each chore of a run. Any of them can be added to a Trainer of your own."""

from contrastive.training.callbacks.acceleration import TF32, CompileEncoders
from contrastive.training.callbacks.best_checkpoint import BestCheckpoint
from contrastive.training.callbacks.checkpoint import PeriodicCheckpoint
from contrastive.training.callbacks.diagnostics import Diagnostics
from contrastive.training.callbacks.evaluation import FinalEvaluation
from contrastive.training.callbacks.health import HealthWarnings
from contrastive.training.callbacks.memory import AutoMicroBatch
from contrastive.training.callbacks.recorder import Report, RunRecorder
from contrastive.training.callbacks.speed import SpeedMonitor
from contrastive.training.callbacks.stopping import NaNGuard, StopOnSignal

__all__ = [
    "TF32",
    "AutoMicroBatch",
    "BestCheckpoint",
    "CompileEncoders",
    "Diagnostics",
    "FinalEvaluation",
    "HealthWarnings",
    "NaNGuard",
    "PeriodicCheckpoint",
    "Report",
    "RunRecorder",
    "SpeedMonitor",
    "StopOnSignal",
]
