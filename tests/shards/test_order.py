from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive import ImageDataModule
from contrastive.data.order import ShardOrder
from contrastive.data.shards import parquet
from tests.shards.writing import uneven_tars, write_hub


def take(order, first, rank, count):
    return torch.stack(list(islice(order.batches(first, rank), count)))


def order_of(sizes, batch_size, ranks, window):
    bounds = torch.tensor([0, *sizes]).cumsum(0)
    return ShardOrder.fitted(sum(sizes), batch_size, 0, ranks, bounds=bounds, window_blocks=window)


def test_three_uneven_shards_on_two_ranks_count_each_sample_once(tmp_path, monkeypatch):
    root = uneven_tars(tmp_path)
    monkeypatch.setattr("contrastive.runtime.distributed.world_size", lambda: 2)
    module = ImageDataModule(root, 8, batch_size=4, test_fraction=0, shuffle_window=8)
    module.load()
    order = module.make_order(None)
    assert (order.bounds.tolist(), order.window_blocks, order.per_epoch) == ([0, 3, 17, 24], 1, 3)
    epochs = [torch.cat([take(order, 3 * e, rank, 3) for rank in (0, 1)]) for e in range(4)]
    assert all(sorted(epoch.flatten().tolist()) == list(range(24)) for epoch in epochs)
    assert len({str(epoch) for epoch in epochs}) == 4


@given(
    sizes=st.lists(st.integers(1, 30), min_size=6, max_size=12),
    batch_size=st.integers(2, 40),
    ranks=st.integers(1, 3),
    window=st.integers(1, 13),
    first=st.integers(0, 50),
)
def test_no_sample_repeats_and_any_step_can_be_the_first(sizes, batch_size, ranks, window, first):
    order = order_of(sizes, batch_size, ranks, window)
    epoch = torch.stack([take(order, 0, rank, order.per_epoch) for rank in range(ranks)])
    assert epoch.shape == (ranks, order.per_epoch, order.batch_size)
    assert len(epoch.unique()) == epoch.numel() > sum(sizes) - ranks * order.batch_size
    assert take(order, first, ranks - 1, 3).equal(take(order, 0, ranks - 1, first + 3)[first:])
    covered = [ids for rank in range(ranks) for ids in order.covering(sum(sizes), rank)]
    assert torch.cat(covered).unique().tolist() == list(range(sum(sizes)))


def test_a_rank_reads_few_blocks_at_a_time_and_mixes_them():
    blocks = take(order_of([100] * 40, 50, ranks=2, window=4), 0, 1, 40) // 100
    assert [len(batch.unique()) for batch in blocks] == [4] * 40
    assert len(blocks.unique()) == 20


def test_the_samples_that_miss_an_epoch_differ():
    order = order_of([11], 5, ranks=1, window=1)
    assert take(order, 0, 0, 20).unique().tolist() == list(range(11))


@pytest.mark.parametrize("window", [8, 16])
def test_an_epoch_reads_each_row_group_once(tmp_path, monkeypatch, window):
    write_hub(tmp_path / "a.parquet", range(48))
    options = {"test_fraction": 0, "shuffle_window": window, "cache": "none", "workers": 0}
    module = ImageDataModule(tmp_path, 8, batch_size=6, **options)
    module.setup()
    parquet._groups.clear()
    reads, reading = [], parquet.ParquetShard._reading
    monkeypatch.setattr(parquet.ParquetShard, "_reading", lambda s: reads.append(s) or reading(s))
    assert len(list(module.train_dataloader())) == 8
    assert len(reads) == 12
    assert len(parquet._groups["image"]) == window // 4
