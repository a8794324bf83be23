import pytest

from contrastive.runs.run_folder import RunFolder


@pytest.fixture
def make_run(tmp_path, png):
    """Makes a finished run under tmp_path. Keywords replace keys of its summary."""

    def make(name, config=None, **changes):
        folder = RunFolder(tmp_path / name)
        folder.write_config({"run_dir": name, "epochs": 2, **(config or {})})
        for step in 1, 2, 3:
            folder.append_metrics(step, {"epoch": 0, "train/loss": 6 / step})
        folder.write_picture("views", png)
        summary = {
            "kind": "train",
            "status": "finished",
            "linear_top1": 0.912,
            "knn_top1": 0.834,
            "five_shot_top1": 0.756,
            "validation": {"linear_top1": 0.9},
            "label_free": {"alignment": 0.25, "uniformity": -2.5, "effective_rank": 31.5},
            "baselines": {"untrained": {"linear_top1": 0.678}, "pixels": {}},
            "warnings": [],
            "choices": {"head": "nce", "data": "digits"},
            "command": "contrastive train",
        }
        folder.write_summary(summary | changes)
        return folder

    return make
