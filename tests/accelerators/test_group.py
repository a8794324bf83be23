"""Two ranks on simulated GPUs, whose default group is NCCL's alone."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Trainer
from torch import nn

from contrastive import ContrastiveModule, ImageDataModule
from contrastive.encoders import small_cnn
from contrastive.methods.caching import in_micro_batches
from contrastive.runtime import distributed
from contrastive.training.callbacks import FinalEvaluation
from tests import runs
from tests.ranks import on_two_ranks
from tests.simulated import SimulatedDevice

COUNTS = [(8, 11), (4, 5), (2, 13)]  # of each rank's keys and hard negatives


class Normed(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 3), nn.SyncBatchNorm(3))

    def project(self, rows):
        return rows.detach(), self(rows)


def collectives_of_a_step(count):
    with SimulatedDevice() as gpu:
        rows = torch.randn(count, 3, device=gpu.device)
        z = in_micro_batches(Normed().to(gpu.device), rows.__getitem__, count, 4)[1]
        z.square().sum().backward()
        return gpu.costs.collectives


def refusal(work):
    with pytest.raises(RuntimeError) as raised, SimulatedDevice() as gpu:
        work(gpu)
    return str(raised.value)


def once_too_often(rank, gpu):
    if rank:
        dist.all_reduce(torch.ones(2, device=gpu.device))


def evaluation(folder):
    module, final = ContrastiveModule(small_cnn(8, [4], [2])), FinalEvaluation()
    flags = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with SimulatedDevice():
        trainer = Trainer(accelerator="cuda", devices=1, max_steps=1, callbacks=[final], **flags)
        trainer.fit(module, ImageDataModule(folder / "photos", batch_size=4, workers=0))
        on_cpu = torch.ones(1)
        shared = [distributed.gather(on_cpu).tolist(), distributed.total(on_cpu).tolist()]
    return final.results["baselines"], shared


def work(rank, folder):
    return {
        "steps": [collectives_of_a_step(counts[rank]) for counts in COUNTS],
        "on the CPU": refusal(lambda _: dist.all_reduce(torch.ones(2))),
        "unequal": refusal(partial(once_too_often, rank)),
        "evaluation": evaluation(folder),
    }


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    runs.photo_folder((folder := tmp_path_factory.mktemp("ranks")) / "photos", each=12)
    return on_two_ranks(work, folder)


def test_the_group_refuses_cpu_tensors_and_unequal_collectives(ranks):
    for rank in ranks:
        assert "device type cpu" in rank["on the CPU"]
        assert "the end and all_reduce (2,)" in rank["unequal"]


def test_ranks_with_unequal_batches_make_equal_passes_through_synced_norms(ranks):
    assert ranks[0]["steps"] == ranks[1]["steps"]
    # Each micro-batch goes forward twice and backward once.
    assert [step.count("all_reduce (3, 3)") for step in ranks[0]["steps"]] == [9, 6, 6]


def test_the_final_evaluation_needs_no_cpu_backend(ranks):
    baselines, shared = ranks[0]["evaluation"]
    assert baselines["pixels"]["knn_top1"] == 1  # each class has its own tint
    assert shared == [[1, 1], [2]]
