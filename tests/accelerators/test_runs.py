"""Whole runs, evaluation included, on the simulated accelerator."""

import pytest
import torch
from pytorch_lightning import Callback

from tests import runs
from tests.learners import METHODS
from tests.pairs import tables
from tests.simulated import SimulatedDevice
from tests.tiny_models import tiny_model

WATCHED = "+trainer.callbacks=[{_target_:tests.accelerators.test_runs.Watch}]"
STEPS = ["trainer.max_steps=4", "trainer.log_every_n_steps=4"]


class Watch(Callback):
    """Notes the costs from the start of one step to the start of the next."""

    device = costs = None

    def on_train_batch_start(self, trainer, *_):
        Watch.costs[trainer.global_step] = Watch.device.take_costs()


def simulated_run(run, *overrides, kind="cuda", train=runs.train):
    """The costs of the second and third steps, of which neither is logged."""
    with SimulatedDevice(kind) as Watch.device:
        Watch.costs = {}
        assert train(run, f"trainer.accelerator={kind}", *STEPS, WATCHED, *overrides) == 0
    return Watch.costs[2], Watch.costs[3]


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"method={method}"] for method in METHODS),
        ["head=nce", "head.log_z=moving_average", "noise=queue", "optimizer=lars"],
        ["head=sigmoid", "micro_batch_size=2", "optimizer=sgd"],
        ["head=debiased", "++head.tile_size=4", "optimizer=muon"],
    ],
    ids=" ".join,
)
def test_a_step_never_waits_for_the_device(tmp_path, overrides):
    for costs in simulated_run(tmp_path / "run", *runs.npz_data(tmp_path, 30), *overrides):
        assert (costs.syncs, costs.pageable_copies) == ([], [])
        assert costs.operations > 100 and costs.bytes_sent > 4 * 3 * 8 * 8


@pytest.mark.parametrize(
    ("table", "kind", "overrides"),
    [
        (tables.log_table, "cuda", ["noise=queue", "optimizer=adamw"]),  # sparse gradients do wait
        (tables.vector_table, "mps", ["head=sigmoid"]),
    ],
)
def test_a_step_on_pairs_never_waits_for_the_device(tmp_path, table, kind, overrides):
    settings = *table(tmp_path), *overrides
    for costs in simulated_run(tmp_path / "run", *settings, kind=kind, train=tables.train):
        assert costs.operations > 50
        assert kind == "mps" or (costs.syncs, costs.pageable_copies) == ([], [])


def test_with_captions_only_the_text_tower_waits(tmp_path):
    text = "key_encoder=transformers", f"key_encoder.name={tiny_model('bert', tmp_path)}"
    settings = *tables.caption_table(tmp_path), *text, "batch_size=8"
    for costs in simulated_run(tmp_path / "run", *settings, train=tables.train):
        assert not costs.pageable_copies
        assert len(costs.syncs) <= 2 and all("text/model" in line for line in costs.syncs)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_run_and_its_evaluation_end_as_on_the_cpu(tmp_path, kind):
    settings = [
        *runs.photo_folder(tmp_path / "photos", each=12),
        *("method=moco", "evaluation.baselines=true", "monitor.every_n_steps=4"),
    ]
    assert runs.train(tmp_path / "cpu", *STEPS, *settings) == 0
    simulated_run(tmp_path / kind, *settings, kind=kind)
    one, other = (runs.checkpoint(tmp_path / name)["state_dict"] for name in ("cpu", kind))
    torch.testing.assert_close(one, other, atol=1e-3, rtol=1e-3)
    one, other = (runs.summary(tmp_path / name) for name in ("cpu", kind))
    assert one["knn_top1"] == other["knn_top1"] and one["linear_top1"] == other["linear_top1"]


def test_a_cpu_tensor_in_a_step_is_caught(tmp_path, monkeypatch):
    def forward(self, features):
        return features * torch.ones(features.shape[1])

    monkeypatch.setattr(torch.nn.Flatten, "forward", lambda s, x: forward(s, x.flatten(1)))
    with pytest.raises(RuntimeError, match="same device, but mul got cuda:0 and cpu"):
        simulated_run(tmp_path / "run", *runs.npz_data(tmp_path))
