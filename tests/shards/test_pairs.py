import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from contrastive import PairDataModule
from contrastive.data import load_data, read_pairs
from contrastive.data.shards import index
from contrastive.data.shards.reader import holds_shards
from contrastive.errors import UserError
from contrastive.modalities.image.column import stretch
from contrastive.modalities.image.decoding.decode import decode_picture
from tests.shards.writing import picture, sample, uneven_tars, write_hub, write_tar


def load(root, query="image", key="caption", negatives=None, key_kind="auto", **options):
    table = read_pairs(root, query, key, negatives, key_kind=key_kind)
    return load_data(table, image_size=8, cache="none", **options)


def whole(pairs):
    return pairs[torch.arange(len(pairs))]


def test_missing_captions_are_an_error_at_once_that_names_the_members(tmp_path, monkeypatch):
    root = uneven_tars(tmp_path, txt=None)
    monkeypatch.setattr(index, "_hash", None)  # no sample may be indexed
    with pytest.raises(UserError, match=r"000\.tar have no 'caption'.*are cls, jpg\. Set data.key"):
        load(root)


@pytest.mark.parametrize("form", ["tar", "parquet"])
def test_equal_cells_are_one_item_and_each_pair_keeps_its_own(tmp_path, form):
    images = [n // 2 for n in range(24)]  # two captions each
    texts = [f"caption number {n % 9}" for n in range(24)]
    if form == "tar":
        rows = enumerate(zip(images, texts, strict=True))
        write_tar(tmp_path / "a.tar", [sample(n, jpg=picture(i), txt=t) for n, (i, t) in rows])
    else:
        cells = [{"bytes": picture(image), "path": None} for image in images]
        write_hub(tmp_path / "a.parquet", range(24), cells, caption=texts)
    data = load(tmp_path, test_fraction=0.25, validation_fraction=0.2)
    assert [len(split) for split in data.splits.values()] == [14, 4, 6]
    assert (len(data.train.query.column), len(data.train.key.column)) == (12, 9)
    assert data.train.query.numbers.unique().tolist() == list(range(7))  # as a bank needs them

    numbers, splits = {}, {}
    for name, pairs in data.splits.items():
        batch, rows = whole(pickle.loads(pickle.dumps(pairs))), pairs.rows.tolist()
        assert (
            batch.partners.items
            == [texts[row] for row in rows]
            == pairs.key.column[batch.partners.tags]
        )
        expected = [stretch(decode_picture(picture(images[r])).pixels, (3, 12, 12)) for r in rows]
        assert torch.equal(batch.items.pixels, torch.stack(expected))
        assert torch.equal(batch.items.pixels, pairs.query.column[batch.tags].pixels)
        for row, number in zip(rows, batch.tags.tolist(), strict=True):
            assert numbers.setdefault(images[row], number) == number
            assert splits.setdefault(images[row], name) == name


def test_empty_captions_and_bad_images_are_named_and_skipped(tmp_path):
    samples = [sample(0, txt=" "), sample(1, jpg=b"<html>"), *map(sample, range(2, 9))]
    write_tar(tmp_path / "train-0.tar", samples)
    write_tar(tmp_path / "val-0.tar", [sample(9), sample(10)])
    data = load(tmp_path, validation_fraction=0)
    assert whole(data.train).partners.items == [f"a photo of thing {n}" for n in range(2, 9)]
    assert whole(data.test).partners.items == ["a photo of thing 9", "a photo of thing 10"]
    assert "1 samples without image or caption, such as train-0.tar/00000.jpg" in data.warnings[0]


def test_a_held_out_text_does_not_train_as_a_key(tmp_path):
    texts = [f"sentence number {n}" for n in range(41)]
    pq.write_table(pa.table({"a": texts[:-1], "b": texts[1:]}), tmp_path / "part-0.parquet")
    data = load(tmp_path, "a", "b")
    held = {*whole(data.test).items, *whole(data.validation).items}
    assert len(held) == 6
    assert held.isdisjoint(whole(data.train).items + whole(data.train).partners.items)
    assert not torch.equal(load(tmp_path, "a", "b", split_seed=1).test.rows, data.test.rows)


def test_ids_and_hard_negatives_are_read_as_from_a_table(tmp_path):
    samples = [sample(n, json={"hard": [f"not thing {n}"] * (n % 2)}) for n in range(6)]
    write_tar(tmp_path / "a.tar", samples)
    options = {"test_fraction": 0, "validation_fraction": 0}
    by_class = whole(load(tmp_path, "jpg", "cls", **options).train)
    assert by_class.partners.items == ["0", "1"] * 3
    assert torch.equal(by_class.items.pixels, whole(load(tmp_path, **options).train).items.pixels)
    hard = whole(load(tmp_path, negatives="hard", **options).train)
    assert hard.partners.items[6:] == ["not thing 1", "not thing 3", "not thing 5"]


def test_a_table_is_told_from_shards(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [sample(0)])
    assert all(map(holds_shards, [tmp_path, shard, tmp_path / "*.parquet"]))
    (tmp_path / "train.parquet").touch()
    assert not any(map(holds_shards, [tmp_path, tmp_path / "train.parquet", tmp_path / "no.csv"]))


def test_paths_of_images_are_not_taken_for_texts(tmp_path):
    table = {"file": [f"/photos/{n}.jpg" for n in range(9)], "txt": ["a cat", "a dog", "a b"] * 3}
    pq.write_table(pa.table(table), tmp_path / "captions.parquet")
    with pytest.raises(UserError, match="file holds no bytes"):
        load(tmp_path, "file")


def test_the_data_module_finds_shards_and_keeps_to_their_blocks(tmp_path):
    options = {"test_fraction": 0, "validation_fraction": 0, "shuffle_window": 1}
    root = uneven_tars(tmp_path, sizes=(4, 12, 8))
    module = PairDataModule(root, "jpg", "txt", batch_size=4, image_size=8, **options)
    module.setup()
    batches = [
        [int(text.split()[-1]) for text in batch.partners.items]
        for batch in module.train_dataloader()
    ]
    assert sorted(number for batch in batches for number in batch) == list(range(24))
    assert all(len({(n >= 4) + (n >= 16) for n in batch}) == 1 for batch in batches)
