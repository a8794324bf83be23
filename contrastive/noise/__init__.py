"""Where an anchor's negatives come from."""

from contrastive.noise.bank import Bank
from contrastive.noise.queue import Queue
from contrastive.noise.source import InBatch, Noise

__all__ = ["Bank", "InBatch", "Noise", "Queue"]
