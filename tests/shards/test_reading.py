import gzip
import io
import os
import pickle
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contrastive.data import Shards, decoded, load_data
from contrastive.data.shards import index
from contrastive.data.shards.listing import names_shards
from contrastive.errors import UserError
from tests.shards.writing import picture, sample, uneven_tars, write_files, write_hub, write_tar


def contents(source):
    found = map(source.column.decoder.files.content, range(len(source)))
    return [one if isinstance(one, bytes) else Path(one).read_bytes() for one in found]


def labels(source):
    return [source.classes[label] if label >= 0 else None for label in source.labels]


def plain_tar(path, members, form=tarfile.GNU_FORMAT):
    with tarfile.open(path, "w", format=form) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(content or b""), b"5" if content is None else b"0"
            archive.addfile(info, io.BytesIO(content or b""))
    return path


def test_webdataset_shards_give_their_images_labels_and_names(tmp_path):
    source = Shards(uneven_tars(tmp_path))
    assert contents(source) == [picture(n) for n in range(24)]
    assert labels(source) == ["0", "1"] * 12
    assert source.paths[2:4] == ["000.tar/00002.jpg", "001.tar/00003.jpg"]
    assert contents(pickle.loads(pickle.dumps(source))) == contents(source)  # for spawned workers


def test_hub_shards_give_their_class_names_and_splits(tmp_path):
    write_hub(tmp_path / "data/train-00000-of-00003.parquet", range(9))
    write_hub(tmp_path / "data/train-00001-of-00003.parquet", [9])
    write_hub(tmp_path / "data/test-00000-of-00001.parquet", [10, 11])
    source = Shards(tmp_path)
    assert contents(source) == [picture(n) for n in (10, 11, *range(10))]
    assert labels(source) == ["cat", "dog"] * 6
    assert source.splits.tolist() == [2] * 2 + [0] * 10
    assert source.paths[-1] == "data/train-00001-of-00003.parquet/00009.jpg"
    assert source.warnings == ["Only 2 of the 3 shards data/train-*-of-00003 are there."]


def test_a_table_that_only_names_its_images_is_read_but_never_cached(tmp_path):
    files = sorted(write_files(tmp_path / "files", range(4)).rglob("*.jpg"), key=lambda f: f.name)
    source = Shards(write_hub(tmp_path / "a.parquet", range(4), [str(file) for file in files]))
    assert contents(source) == [picture(n) for n in range(4)]
    assert source.column.decoder.stamp() is None


def test_img2dataset_tar_files_stand_beside_metadata_and_keep_labels_in_json(tmp_path):
    samples = [sample(n, cls=None, json={"url": "u", "label": "ab"[n % 2]}) for n in range(4)]
    write_tar(tmp_path / "00000.tar", samples)
    write_tar(tmp_path / "00001.tar", [])  # every download failed
    pq.write_table(pa.table({"key": ["0"], "status": ["success"]}), tmp_path / "00000.parquet")
    (tmp_path / "00000_stats.json").write_text("{}")
    source = Shards(tmp_path)
    assert (labels(source), source.warnings) == (["a", "b", "a", "b"], [])


def test_img2dataset_parquet_files_keep_a_row_for_a_failed_download(tmp_path):
    table = {"key": ["00", "01", "02"], "jpg": [picture(0), None, picture(2)], "kind": [*"aab"]}
    pq.write_table(pa.table(table), tmp_path / "00000.parquet")
    source = Shards(tmp_path)
    assert contents(source) == [picture(0), picture(2)]
    assert source.warnings == ["Skipped 1 samples without image, such as 00000.parquet/01."]
    assert "key, jpg, kind is a label, set data.columns.label" in source.notes[-1]
    assert labels(Shards(tmp_path, columns={"label": "Kind"})) == ["a", "b"]
    with pytest.raises(UserError, match=r"no 'sort'.*key, jpg, kind.*data.columns.label"):
        Shards(tmp_path, columns={"label": "sort"})


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_archives_from_tar_itself(tmp_path, form):
    deep = "v1.0/" + "é" * 40 + "/" + "b" * 60
    members = {
        "./": None,
        "./._a.JPG": b"a Mac's attributes",
        "./a.JPG": picture(0),
        "./a.cls": b"\xef\xbb\xbfcat\r\n",
        "./README": b"no sample",
        f"{deep}.cls": b"dog",
        f"{deep}.mask.png": picture(9, "PNG"),
        f"{deep}.png": picture(1, "PNG"),
        "c.webp": picture(2, "WEBP"),
    }
    source = Shards(plain_tar(tmp_path / "A.TAR", members, form))
    assert contents(source) == [picture(0), picture(1, "PNG"), picture(2, "WEBP")]
    assert labels(source) == ["cat", "dog", None]
    assert source.paths[1] == f"A.TAR/{deep}.png"
    assert contents(Shards(tmp_path, columns={"image": "mask.png"})) == [picture(9, "PNG")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.jpg", "b.jpg", "a.cls", "b.cls"], "sample a are not next to each other.*--sort=name"),
        (["img.1.jpg", "img.2.jpg"], "has the images 1.jpg, 2.jpg.*ends at its first dot"),
        (["a.txt", "a.xyz"], "no 'image'. Their members are txt, xyz"),
    ],
)
def test_archives_that_would_be_misread_are_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        Shards(plain_tar(tmp_path / "a.tar", dict.fromkeys(names, b"1")))


def test_a_split_and_a_group_may_be_fields(tmp_path):
    rows = [("Train", 7), ("train", 7), ("test", None), ("val", None)]
    samples = [sample(n, json={"split": s, "who": who}) for n, (s, who) in enumerate(rows)]
    source = Shards(write_tar(tmp_path / "a.tar", samples), columns={"group": "who"})
    assert source.splits.tolist() == [0, 0, 2, 1]
    assert source.groups.unique(return_inverse=True)[1].tolist() == [0, 0, 1, 2]
    assert Shards(tmp_path, columns={"split": "none"}).splits.tolist() == [0] * 4


def test_patterns_choose_shards(tmp_path):
    root = uneven_tars(tmp_path)
    assert len(Shards(root / "{000..001}.tar")) == 17
    assert len(Shards(root / "*[12].tar")) == 21
    with pytest.raises(UserError, match=r"003\.tar does not exist"):
        Shards(root / "{000..003}.tar")
    assert names_shards(root) and names_shards(root / "{000..001}.tar")
    assert not names_shards(write_files(root, [0]))


def test_compressed_shards_are_refused_unless_they_were_unpacked(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [sample(0)])
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(shard.read_bytes()))
    assert len(Shards(tmp_path)) == 1
    shard.unlink()
    with pytest.raises(UserError, match=r"a\.tar\.gz.*gunzip"):
        Shards(tmp_path)


def test_a_tar_file_is_named_wherever_it_is_cut(tmp_path):
    shard = write_tar(tmp_path / "cut.tar", [sample(0), sample(1)])
    whole = shard.read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")) + 512, 256):
        shard.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"cut\.tar: it is (truncated|not a tar)"):
            Shards(tmp_path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda whole: whole[:4096] + bytes(100_000),  # space was reserved for a download
        lambda whole: whole[:2048] + bytes(1024) + whole[3072:],
        lambda whole: whole.replace(b"00001.jpg", b"00007.jpg"),
    ],
)
def test_a_damaged_tar_file_is_named(tmp_path, spoil):
    shard = write_tar(tmp_path / "bad.tar", [sample(0), sample(1)])
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(UserError, match=r"bad\.tar: it is damaged"):
        Shards(tmp_path)


def test_a_truncated_parquet_file_is_named(tmp_path):
    shard = write_hub(tmp_path / "cut.parquet", range(6))
    Shards(tmp_path)
    os.truncate(shard, shard.stat().st_size - 9)
    with pytest.raises(UserError, match=r"cut\.parquet: it is truncated"):
        Shards(tmp_path)


@pytest.mark.parametrize("name", ["b.tar", "b.parquet"])
def test_a_changed_shard_is_named_during_a_run_and_at_the_next_start(tmp_path, name):
    def write(file, numbers):
        is_tar = name.endswith(".tar")
        return write_tar(file, map(sample, numbers)) if is_tar else write_hub(file, numbers)

    write(tmp_path / name.replace("b", "a", 1), [0, 1])
    shard = write(tmp_path / name, [2, 3])
    source = Shards(tmp_path)
    stamp = source.column.decoder.stamp()
    write(shard, [4, 5])
    assert source.column.decoder.read(0).shape == (3, 10, 12)
    with pytest.raises(UserError, match=f"{name} has changed while it was in use"):
        source.column.decoder.read(2)
    again = Shards(tmp_path)
    assert again.warnings == [f"These shards have changed since they were last read: {name}."]
    assert contents(again)[2:] == [picture(4), picture(5)]
    os.utime(shard)
    touched = Shards(tmp_path)
    assert (touched.warnings, touched.column.decoder.stamp()) == ([], again.column.decoder.stamp())
    assert again.column.decoder.stamp() != stamp


def test_only_new_shards_and_damaged_indexes_are_read_again(tmp_path, monkeypatch):
    root, scanned, scan = uneven_tars(tmp_path / "shards"), [], index._scan
    first = Shards(root)
    monkeypatch.setattr(index, "_scan", lambda s, w: scanned.append(s.name) or scan(s, w))
    write_tar(root / "003.tar", [sample(24)])
    saved = first.samples.indexes[1].entry.path
    saved.write_bytes(saved.read_bytes().replace(b"00004.jpg", b"00009.jpg"))
    assert contents(Shards(root)) == [picture(n) for n in range(25)]
    assert scanned == ["001.tar", "003.tar"]


def test_without_a_cache_the_index_stays_in_memory(tmp_path):
    (tmp_path / "file").touch()
    source = Shards(uneven_tars(tmp_path / "shards"), cache_dir=tmp_path / "file")
    assert source.paths[23] == "002.tar/00023.jpg"
    assert "Set data.cache_dir" in source.warnings[0]


def test_an_unreadable_image_is_named_and_skipped(tmp_path):
    write_tar(tmp_path / "a.tar", [sample(0, jpg=picture(0)[:300]), *map(sample, range(1, 9))])
    data = load_data(Shards(tmp_path, labels="none"), image_size=8, cache="none")
    assert list(data.skipped) == ["a.tar/00000.jpg"]
    assert data.train.rows.tolist() == list(range(1, 9))


def test_the_first_scan_goes_on_where_it_stopped_and_is_never_repeated(tmp_path, monkeypatch):
    root = uneven_tars(tmp_path / "shards")
    write_tar(root / "003.tar", [sample(24, jpg=b"no image"), sample(25)])
    expected = load_data(Shards(root), image_size=8, cache="memory")
    scanned, scan = [], decoded.scan

    def interrupted(decoding, survey, rows, *others):
        scanned.append(rows.start)
        if len(scanned) == 2:
            raise KeyboardInterrupt
        return scan(decoding, survey, rows, *others)

    monkeypatch.setattr(decoded, "ITEMS_PER_PART", 10)
    monkeypatch.setattr(decoded, "scan", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load_data(Shards(root), image_size=8, cache="none")
    for _ in range(2):
        data = load_data(Shards(root), image_size=8, cache="none")
        assert (data.fingerprint, data.skipped) == (expected.fingerprint, expected.skipped)
        assert (data.column.values.survey.aspects == expected.column.values.survey.aspects).all()
        assert data.train[range(9)].items.pixels.equal(expected.train[range(9)].items.pixels)
    assert scanned == [0, 10, 10, 20]
