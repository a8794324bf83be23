"""Data sets of ImageNet's size, with the limits lowered to 40 small files."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from contrastive.data import Folder, decoded, load_data

NAMES = [f"{number:02}.png" for number in range(40)]


@pytest.fixture
def load(make_images, tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "MEMORY_BYTES", 100)
    monkeypatch.setattr(decoded, "DISK_BYTES", 1000)
    root = make_images(*NAMES)
    return lambda cache: load_data(Folder(root), image_size=8, cache=cache, cache_dir=tmp_path)


@pytest.fixture
def scans(monkeypatch):
    """Gains an entry for each pass that keeps nothing."""
    calls, scan = [], decoded.scan
    monkeypatch.setattr(decoded, "scan", lambda *a: (a[-1] or calls.append(a), scan(*a))[1])
    return calls


def test_a_huge_cache_is_written_only_when_asked_for(load, tmp_path, capsys):
    assert load("auto").train.column.streamed and not list(tmp_path.rglob("*.records"))
    assert "data.cache=disk" in capsys.readouterr().out
    assert not load("disk").train.column.streamed
    assert not load("auto").train.column.streamed  # once it is there, it is used


@pytest.mark.parametrize("cache", ["auto", "none"])
def test_all_ranks_and_later_starts_share_one_scan(load, scans, cache):
    with ThreadPoolExecutor(3) as pool:
        prints = {data.fingerprint for data in pool.map(load, [cache] * 3)}
    assert prints == {load(cache).fingerprint, load("disk").fingerprint}
    assert len(scans) == 1


def test_a_changed_file_or_a_damaged_survey_means_a_new_scan(load, scans, tmp_path):
    load("none")
    (tmp_path / "images" / NAMES[3]).write_text("no picture")
    assert list(load("none").skipped) == list(load("none").skipped) == [NAMES[3]]
    assert len(scans) == 2
    os.truncate(next(tmp_path.glob("surveys/*.npz")), 50)
    assert len(load("none").train) == 39 and len(scans) == 3


def test_an_unwritable_cache_folder_only_costs_time(load, tmp_path):
    (tmp_path / "surveys").touch()
    assert len(load("none").train) == 40
