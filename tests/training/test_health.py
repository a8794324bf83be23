"""Each warning, provoked by a real run."""

import time

import pytest

from contrastive.cli.main import main
from contrastive.data import Split
from tests.runs import npz_data, summary, train

NO_VIEWS = [f"augment.steps.{step}=null" for step in ("crop", "flip", "jitter", "grayscale")]
BLANK = "+augment.steps.noise={_target_:contrastive.augment.GaussianNoise,sigma:100}"
BLACK = "+augment.steps.erase={_target_:contrastive.augment.Erase,scale:[1,1],ratio:[1,1],p:1}"


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ([BLACK], "collapsed"),
        (NO_VIEWS, "too easy"),
        ([BLANK, "batch_size=64", "epochs=50"], "stuck at chance"),
        (["head=nce", "head.log_z=20"], "out of balance"),
        (["noise=queue", "noise.size=65", "epochs=1"], "queue is larger than the data"),
        (["optimizer.lr=0", "encoder=still", "evaluation.baselines=true", "epochs=1"], "no better"),
    ],
)
def test_a_fault_is_named_everywhere(tmp_path, capsys, settings, warning):
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder" / "still.yaml").write_text("_target_: torch.nn.Flatten\n")
    run, data = tmp_path / "run", npz_data(tmp_path, 80)
    assert train(run, *data, "epochs=4", *settings, "--config-dir", str(tmp_path)) == 0
    (text,) = [text for text in summary(run)["warnings"] if warning in text]
    assert "try" in text.lower()
    assert capsys.readouterr().out.count(warning) == 1
    assert warning in (run / "report.html").read_text()


def test_slow_data(tmp_path, monkeypatch):
    fetch = Split.__getitem__
    clock, waited = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(waited))
    monkeypatch.setattr(Split, "__getitem__", lambda *a: waited.append(1000) or fetch(*a))
    assert train(tmp_path / "run", *npz_data(tmp_path, 80), "epochs=4") == 0
    assert any("bottleneck" in text for text in summary(tmp_path / "run")["warnings"])


@pytest.mark.usefixtures("every_draw")
def test_the_default_run_is_healthy_and_learns(tmp_path, capfd, recwarn):
    assert main(["train", f"run_dir={tmp_path}"]) == 0
    results, (output, errors) = summary(tmp_path), capfd.readouterr()
    assert results["warnings"] == []
    assert (errors, recwarn.list) == ("", [])
    assert "Tip" not in output
    for baseline in results["baselines"].values():
        assert results["five_shot_top1"] >= baseline["five_shot_top1"] + 0.07
