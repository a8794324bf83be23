"""A seeded part of the training split."""

import pytest

from contrastive import ImageDataModule
from contrastive.data import Digits, load_data
from contrastive.errors import UserError
from tests import runs


def rows(**settings):
    data = load_data(Digits(), image_size=8, **settings)
    return [set(split.rows.tolist()) for split in (data.train, data.validation, data.test)]


def test_parts_are_nested_and_seeded_and_leave_the_other_splits_whole():
    whole, tenth, fifty = rows(), rows(subset=0.1), rows(subset=50)
    assert (len(tenth[0]), len(fifty[0])) == (round(len(whole[0]) / 10), 50)
    assert fifty[0] < tenth[0] < whole[0] and whole[1:] == tenth[1:] == fifty[1:]
    assert rows(subset=50) == fifty != rows(subset=50, split_seed=1)


@pytest.mark.parametrize("subset", [0, 1, 1.5, "half"])
def test_what_is_no_part_is_refused(subset):
    with pytest.raises(UserError, match="subset is"):
        ImageDataModule(Digits(), subset=subset).load()


def test_a_run_resumes_and_is_probed_on_its_part(tmp_path):
    run, probed = tmp_path / "run", tmp_path / "probed"
    data = *runs.npz_data(tmp_path, count=60), "data.subset=20"
    assert runs.train(run, *data, "trainer.max_steps=3") == 0
    assert runs.main(["resume", str(run), "trainer.max_steps=-1"]) == 0
    assert runs.main(["probe", f"checkpoint={run}", *runs.QUIET, f"run_dir={probed}"]) == 0
    assert runs.summary(run)["steps"] == 10
    assert runs.summary(run)["train_items"] == runs.summary(probed)["train_items"] == 20
