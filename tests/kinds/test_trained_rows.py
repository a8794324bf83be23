"""No command scores an encoder on the labels that it was trained on."""

import json
import re
import shutil

import pytest

from contrastive.cli.main import main
from tests.data import leaky
from tests.kinds.tables import QUIET, SMALL
from tests.runs import summary
from tests.tiny_models import tiny_model

ENCODERS = {
    "image": "encoder.channels=[4,8] encoder.strides=[2,2] data.image_size=8",
    "vector": "encoder.hidden=[8]",
    "text": "encoder.name=bert",
}


def run(words, *settings):
    return main([*words.split(), *settings])


def held_out(folder, name="test"):
    return set(json.loads((folder / "splits.json").read_text())["splits"][name]["checksums"])


@pytest.mark.parametrize("kind", ENCODERS)
def test_the_record_follows_an_export_and_another_seed(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    if kind == "text":
        tiny_model("bert", tmp_path)
        monkeypatch.setattr(leaky, "cell", lambda _, row: {"item": " ".join(words(row.item))})
    leaky.source(tmp_path, kind, "table", leaky.coin_tosses(80))
    lines, data = (tmp_path / "a.jsonl").read_text().splitlines(True), "data=table data.input=item"
    (tmp_path / "sorted.jsonl").write_text("".join(lines[::-1]))
    how = "data.positives=label data.test_fraction=0.3 epochs=1 run_dir=run"
    assert main(["train", *SMALL, *f"{data} data.root=a.jsonl {ENCODERS[kind]} {how}".split()]) == 0
    found, test = summary(tmp_path / "run"), held_out(tmp_path / "run")
    assert found["five_shot_top1"] is None and found["linear_top1"] is not None

    capsys.readouterr()
    assert run(f"predict checkpoint=run {data} data.root=sorted.jsonl", QUIET[0]) == 0
    share, count = re.search(r"labels: ([\d.]+)% of (\d+)", capsys.readouterr().out).groups()
    assert (float(share), int(count)) == (round(100 * found["linear_top1"], 1), len(test))

    assert run("probe checkpoint=run data.split_seed=5 run_dir=seed", *QUIET) == 0
    assert held_out(tmp_path / "seed") < test

    exports = {"checkpoint": "encoder.safetensors"} | ({"model": "model"} if kind == "text" else {})
    for output in exports.values():
        assert run(f"export checkpoint=run output={output}") == 0
    shutil.rmtree("run")
    for key, output in exports.items():
        probe = f"probe {key}={output} {data}"
        assert run(f"{probe} data.root=sorted.jsonl run_dir=by_{key}", *QUIET) == 0
        assert held_out(tmp_path / f"by_{key}") == test
        assert summary(tmp_path / f"by_{key}")["five_shot_top1"] is None

    members = json.loads((tmp_path / "by_checkpoint/splits.json").read_text())["splits"]["test"]
    trained = [line for n, line in enumerate(lines[::-1]) if n not in members["members"]]
    (tmp_path / "trained.jsonl").write_text("".join(trained))
    assert run(f"{probe} data.root=trained.jsonl run_dir=refused", *QUIET) != 0
    assert "data.leaks=keep" in "".join(capsys.readouterr())
    assert run(f"{probe} data.root=trained.jsonl data.leaks=keep run_dir=kept", *QUIET) == 0


def words(number):
    return [["cat", "dog", "bird", "mat"][number // 4**place % 4] for place in range(4)]
