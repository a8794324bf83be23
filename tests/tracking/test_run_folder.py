import json
import math

import numpy as np
import pytest

from contrastive.errors import UserError


def test_a_new_folder_reads_as_empty_and_is_not_created(folder):
    folder.rewind_metrics(0)
    assert (folder.read_config(), folder.read_summary(), folder.read_metrics()) == ({}, {}, [])
    assert not folder.path.exists()


def test_the_config_keeps_its_order_and_types(folder):
    config = {"z": {"root": "données/2024_01", "lr": 1e-5}, "a": [1, None], "name": "2024_01"}
    folder.write_config(config)
    assert list(folder.read_config().items()) == list(config.items())


def test_the_summary_is_strict_json(folder):
    folder.write_summary({"a": math.nan, "b": {"c": [math.inf, np.float32(0.5)]}, "d": np.eye(1)})
    expected = {"format_version": 1, "a": None, "b": {"c": [None, 0.5]}, "d": [[1]]}
    written = json.loads(folder.summary.read_text())
    assert written == expected | {"versions": written["versions"]} == folder.read_summary()


def test_a_newer_summary_is_refused(folder):
    folder.write_summary({"format_version": 2})
    with pytest.raises(UserError, match=r"format version 2.*Upgrade"):
        folder.read_summary()


@pytest.mark.parametrize("content", [b"", b'{"status": "fin', b"[1]", b"\xff\xfe\xfd"])
def test_a_damaged_summary_is_named(folder, content):
    folder.path.mkdir()
    folder.summary.write_bytes(content)
    with pytest.raises(UserError, match=r"summary\.json is damaged"):
        folder.read_summary()


def test_metrics_have_one_row_a_step_and_may_gain_columns(folder):
    folder.append_metrics(1, {"a": 0.123456})
    folder.append_metrics(2, {"a": 2})
    folder.append_metrics(2, {"b": -3})
    folder.append_metrics(3, {"b": 0.123456})
    folder.append_metrics(3, {"a": 4, "b": 5})
    folder.append_metrics(1, {"b": 6})
    assert folder.metrics.read_text() == "step,a,b\n1,0.123456,6.0\n2,2.0,-3.0\n3,4.0,5.0\n"


def test_the_usual_append_does_not_rewrite_the_file(folder):
    folder.append_metrics(0, {"a": 1, "b": 1})
    with folder.metrics.open() as original:
        for step in range(1, 50):
            folder.append_metrics(step, {"a": -1 / 3e300})
            folder.append_metrics(step, {"b": -1 / 3e300})
        assert len(original.readlines()) == 51


def test_a_file_cut_anywhere_loses_only_its_torn_line(folder):
    rows = [{"step": 10, "a": 1.25}, {"step": 20, "a": 2.25}]
    whole = "step,a\n10,1.25\n20,2.25\n"
    folder.path.mkdir()
    for length in range(len(whole)):
        folder.metrics.write_text(whole[:length])
        intact = rows[: max(whole[:length].count("\n") - 1, 0)]
        assert folder.read_metrics() == intact
        folder.append_metrics(30, {"a": 3})
        assert folder.read_metrics() == [*intact, {"step": 30, "a": 3}]


def test_rewinding_leaves_no_gaps_or_repeats(folder):
    for step in range(1, 6):
        folder.append_metrics(step, {"a": 0})
    folder.rewind_metrics(3)
    folder.append_metrics(4, {"a": 1})
    assert [tuple(row.values()) for row in folder.read_metrics()] == [
        (1, 0),
        (2, 0),
        (3, 0),
        (4, 1),
    ]
    folder.rewind_metrics(0)
    folder.append_metrics(1, {"a": 2})
    assert folder.read_metrics() == [{"step": 1, "a": 2}]


def test_a_name_like_a_formula_stays_text(folder):
    for step in 1, 2:
        folder.append_metrics(step, {"=1+1": -1, "é, or not": 2})
    assert folder.metrics.read_text("utf-8").splitlines()[0] == 'step,\'=1+1,"é, or not"'
    assert folder.read_metrics()[1] == {"step": 2, "=1+1": -1, "é, or not": 2}
