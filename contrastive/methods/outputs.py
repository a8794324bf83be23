"""A batch's passes through the networks, and what a new method is offered of them."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from contrastive.data.batch import Batch
from contrastive.data.views import Located
from contrastive.devices import to_device
from contrastive.methods.caching import RngState, in_micro_batches
from contrastive.methods.views import TaggedView
from contrastive.models.base import device_of
from contrastive.models.statistics import statistics_kept
from contrastive.models.tower import Tower
from contrastive.runtime import distributed

FEATURES, EMBEDDINGS, MAP = range(3)  # what a pass gives


class Passes:
    """Encodes each view with each network at most once, when it is first asked for.

    Args:
        towers, momentum: the trained networks, and their momentum copies if they have any.
        with_maps: whether passes keep their maps. None says that nobody will ask for one. With
            False, a pass is repeated, with the same dropout, if its map is asked for after all.
    """

    def __init__(
        self,
        views: Sequence[TaggedView],
        towers: Sequence[Tower],
        momentum: Sequence[Tower],
        micro_size: int | None,
        with_maps: bool | None = None,
    ) -> None:
        self.views, self.towers, self.momentum = views, towers, momentum
        self.micro_size, self.with_maps = micro_size, with_maps
        self._done: dict[tuple[Tower, int], tuple[Tensor, ...]] = {}
        self._rng_states: dict[tuple[Tower, int], RngState] = {}

    def get(self, number: int, part: int, momentum: bool = False) -> Tensor:
        """One view's FEATURES (N, D), EMBEDDINGS (N, d) or MAP (N, positions, C)."""
        view, networks = self.views[number], self.momentum if momentum else self.towers
        network = networks[view.source.tower % len(networks)]
        if part == MAP:
            self.with_maps = True
        if (key := (network, id(view.source))) not in self._done:
            if self.with_maps is False:
                self._rng_states[key] = RngState(device_of(network))
            self._done[key] = self._encode(network, view)
        elif part == len(self._done[key]):
            with self._rng_states[key].replayed(), statistics_kept(network):
                self._done[key] += self._encode(network, view)[MAP:]
        return self._done[key][part] if view.rows is None else self._done[key][part][view.rows]

    def first_features(self) -> Tensor:
        """(N, D), detached: those of the first pass through the trained encoder."""
        done = (
            outputs for (network, _), outputs in self._done.items() if network is self.towers[0]
        )
        outputs = next(done, None)
        return (self.get(0, FEATURES) if outputs is None else outputs[FEATURES]).detach()

    def _encode(self, network: Tower, view: TaggedView) -> tuple[Tensor, ...]:
        _, inputs, count = view.source
        micro_size = self.micro_size if any(True for _ in network.parameters()) else None
        return in_micro_batches(network, inputs, count, micro_size, bool(self.with_maps))


class Outputs:
    """The `step` of `extra_losses`. Each part is made when it is first read.

    Tensors have gradients, and N counts the rows of all processes. A list has an entry for each
    view or, with pairs, for the queries and the keys.
    """

    def __init__(self, batch: Batch, passes: Passes, views: range) -> None:
        self._batch, self._passes, self._views = batch, passes, views

    @property
    def used_maps(self) -> bool:
        return bool(self._passes.with_maps)

    @cached_property
    def features(self) -> list[Tensor]:
        """The encoder's, each (N, D)."""
        return [distributed.gather(self._passes.get(view, FEATURES)) for view in self._views]

    @cached_property
    def encodings(self) -> list[Tensor]:
        """For single items: `features` and then the encoder's fixed ones, as a probe gets them."""
        if not (encoder := self._passes.towers[0].encoder).fixed_width:
            return self.features
        fixed = distributed.gather(encoder.fixed_features(self._batch.items))  # of no view
        return [torch.cat([features, fixed], dim=1) for features in self.features]

    @cached_property
    def embeddings(self) -> list[Tensor]:
        """The same behind the projector, each (N, d), not normalised."""
        return [distributed.gather(self._passes.get(view, EMBEDDINGS)) for view in self._views]

    @cached_property
    def maps(self) -> list[Tensor]:
        """The last feature maps or the tokens, each (N, positions, C)."""
        return [self.map(view) for view in self._views]

    def map(self, view: int, momentum: bool = False) -> Tensor:
        """One view's alone. With `momentum`, it is the momentum encoder's, if there is one."""
        found = self._passes.get(view, MAP, momentum and bool(self._passes.momentum))
        missing = distributed.largest(found.shape[1]) - found.shape[1]  # texts differ in length
        return distributed.gather(pad(found, (0, 0, 0, missing)) if missing else found)

    @cached_property
    def affines(self) -> list[Tensor | None]:
        """Each (N, 2, 3) takes (x, y, 1) in a view to (x, y) in its image; None for other kinds.

        x runs from 0 at the left edge to 1 at the right, and y from 0 at the top to 1.
        """
        return [self._affine(self._passes.views[view]) for view in self._views]

    @cached_property
    def boxes(self) -> list[Tensor | None]:
        """Each (N, 4): the (x, y) in its image of a view's top left and bottom right corners."""
        return [
            None if affine is None else torch.cat([affine[..., 2], affine.sum(2)], dim=1)
            for affine in self.affines
        ]

    @cached_property
    def labels(self) -> Tensor:
        """(N,) class numbers, -1 where unknown or held out."""
        return distributed.gather(self._batch.labels)

    @cached_property
    def extras(self) -> dict[str | int, object]:
        """The batch's other fields: by name or, from a tuple, by position."""
        return {name: distributed.gather_field(field) for name, field in self._batch.extras.items()}

    def _affine(self, view: TaggedView) -> Tensor | None:
        if not isinstance(inputs := view.source.inputs, Located):
            return None
        affine = inputs.affine()[view.rows or slice(None), :2]
        return distributed.gather(to_device(affine, self._batch.ids.device))
