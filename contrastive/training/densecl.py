"""DenseCL. It uses only what any subclass may, and so is the example of a new method."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.heads import InfoNCE, Rows
from contrastive.methods import Outputs
from contrastive.models.base import BaseEncoder
from contrastive.models.layers import MLP
from contrastive.models.momentum import MomentumCopy
from contrastive.noise import Queue
from contrastive.training.module import ContrastiveModule


class DenseCL(ContrastiveModule):
    """Adds a contrast between positions to the head's loss (Wang et al. 2021).

    A position's positive is the position of the other view whose backbone features are most like
    its own. Its negatives are the pooled keys of earlier batches. The paper adds this to MoCo:
    pass `pairing=QueryKey()`, `noise=Queue()` and `momentum=0.99`, as `method=densecl` does.

    Args:
        weight: of the dense loss. 1 is the paper's equal shares.
        hidden, out_width: of the dense projector, which acts on each position.
    """

    def __init__(
        self,
        encoder: BaseEncoder,
        weight: float = 1.0,
        temperature: float = 0.2,
        queue_size: int = 4096,
        hidden: int = 256,
        out_width: int = 128,
        **parts: object,
    ) -> None:
        super().__init__(encoder, **parts)  # type: ignore[arg-type]
        self.save_hyperparameters("weight", "temperature", "queue_size", "hidden", "out_width")
        self.weight, self.dense_head = weight, InfoNCE(temperature)
        self.dense = MLP(self.learner.map_width, [hidden], out_width, batch_norm=False)
        momentum = self.learner.momentum
        decay = (momentum.start, momentum.end) if momentum else (0.0, 0.0)
        self.dense_momentum = MomentumCopy(self.dense, *decay)
        self.queue = Queue(queue_size)
        self.queue.allocate(out_width, 0)
        self._new_keys: list[Tensor] = []

    def extra_losses(self, step: Outputs) -> dict[str, Tensor]:
        query_map = step.map(0)  # (N, P, C)
        key_map = step.map(1, momentum=True)
        with torch.no_grad():
            keys = self.dense_momentum.network(key_map)  # (N, P, d)
            match = (normalize(query_map, dim=2) @ normalize(key_map, dim=2).mT).argmax(2)
            positives = keys.take_along_dim(match[..., None], dim=1).flatten(0, 1)  # (N P, d)
        self._new_keys.append(keys.mean(1))
        queries = self.dense(query_map).flatten(0, 1)
        return {
            "dense": self.weight * self.dense_head(queries, positives, noise=self.queue.rows().z)
        }

    def after_step(self, progress: float) -> None:
        keys, self._new_keys = torch.cat(self._new_keys), []
        ids = torch.arange(len(keys), device=keys.device)
        self.queue.store(Rows.tag(keys, ids, ids, view=1))
        self.dense_momentum.follow(self.dense, progress)
