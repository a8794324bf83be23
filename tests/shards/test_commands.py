import csv
import signal

import numpy as np
import pytest

from contrastive.cli.main import main
from tests.pairs.tables import ANIMALS, COLOURS, SMALL
from tests.runs import assert_same_state, checkpoint, fault, summary, train
from tests.shards.writing import CLASSES, sample, uneven_tars, write_files, write_hub, write_tar
from tests.tiny_models import tiny_model


def shards(root):
    return ["data=shards", f"data.root={root}"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    place = tmp_path_factory.mktemp("shards")
    for part, numbers in enumerate((range(5), range(5, 16))):
        write_tar(place / f"tar/{part}.tar", [sample(n, cls=CLASSES[n % 2]) for n in numbers])
        write_hub(place / f"hub/train-0000{part}-of-00002.parquet", numbers)
    write_files(place / "files", range(16))
    assert train(place / "run", *shards(place / "tar"), "epochs=1") == 0
    return place


def embed(place, name, *data):
    assert main(["embed", f"checkpoint={place / 'run'}", *data, f"output={place / name}.npz"]) == 0
    with np.load(place / f"{name}.npz") as saved:
        order = np.argsort([path[-9:] for path in saved["paths"]])
        return saved["embeddings"][order], saved["classes"][saved["labels"]][order]


@pytest.mark.parametrize("form", ["tar", "hub"])
def test_embeddings_are_those_of_the_same_files_in_a_folder(trained, form):
    expected, classes = embed(trained, "files", "data=folder", f"data.root={trained / 'files'}")
    found, labels = embed(trained, form, *shards(trained / form))
    assert len(np.unique(expected, axis=0)) == 16
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert labels.tolist() == classes.tolist()


def test_the_other_commands_take_shards(trained, tmp_path):
    data, run = shards(trained / "hub"), f"checkpoint={trained / 'run'}"
    assert main(["views", *data, f"output={tmp_path / 'views.png'}"]) == 0
    assert main(["probe", run, *data, "logger=none", f"run_dir={tmp_path / 'probed'}"]) == 0
    assert main(["predict", run, *data, f"output={tmp_path / 'labels.csv'}"]) == 0
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["path"]) == (16, "train-00000-of-00002.parquet/00000.jpg")

    embed(trained, "searched", *data)
    query, hits = trained / "files/dog/00007.jpg", tmp_path / "hits.csv"
    assert (
        main(["search", f"input={trained}/searched.npz", run, f"query={query}", f"output={hits}"])
        == 0
    )
    best = next(csv.DictReader(hits.read_text().splitlines()))
    assert best["match"] == "train-00001-of-00002.parquet/00007.jpg"
    assert hits.with_suffix(".html").read_text().count("data:image") > 2


def test_resuming_names_a_changed_shard_every_time(tmp_path, capsys):
    data = [*shards(uneven_tars(tmp_path / "shards")), "resume=true"]
    assert train(tmp_path / "run", *data, fault("Signal", 2, number=15)) == 143
    write_tar(tmp_path / "shards/002.tar", map(sample, range(30, 37)))
    for _ in range(2):
        assert train(tmp_path / "run", *data) == 1
        assert "are new or are missing: 002.tar." in capsys.readouterr().err


def test_a_killed_run_on_two_ranks_ends_bit_identical(tmp_path, capsys):
    settings = [
        *shards(uneven_tars(tmp_path / "shards")),
        *("data.labels=none", "data.cache=none", "data.shuffle_window=12", "noise=bank"),
        *("trainer.devices=2", "checkpoint_minutes=0", "monitor.every_n_steps=0", "resume=true"),
    ]
    kill = fault("Signal", 5, number=int(signal.SIGKILL), rank=1)
    assert train(tmp_path / "killed", *settings, kill) == 1
    assert "rank 1 was killed by SIGKILL" in capsys.readouterr().err
    assert checkpoint(tmp_path / "killed")["global_step"] == 4  # in the second epoch of three steps
    for run in ("killed", "unbroken"):
        assert train(tmp_path / run, *settings) == 0
    assert_same_state(tmp_path / "killed", tmp_path / "unbroken")


def test_pairs_train_resume_and_embed_from_shards(tmp_path):
    samples = [sample(n, txt=f"{COLOURS[n % 3]} {ANIMALS[n % 2]}") for n in range(30)]
    root = write_tar(tmp_path / "shards/0.tar", samples).parent
    settings = [
        *("train", *shards(root), "data.query=image", "data.key=caption", "data.shuffle_window=8"),
        *("key_encoder=transformers", f"key_encoder.name={tiny_model('bert', tmp_path)}"),
        *("encoder.channels=[4,8]", "encoder.strides=[2,2]", "data.image_size=8", "resume=true"),
        *(*SMALL, "batch_size=4", "epochs=2", "noise=bank", "monitor.pictures=true"),
    ]
    stopped, unbroken = tmp_path / "stopped", tmp_path / "unbroken"
    assert main([*settings, f"run_dir={stopped}", fault("Signal", 3, number=15)]) == 143
    assert main([*settings, f"run_dir={stopped}"]) == main([*settings, f"run_dir={unbroken}"]) == 0
    assert_same_state(stopped, unbroken)
    assert "mrr" in summary(unbroken)["retrieval"]["query_to_key"]

    for tower, count, first in (("query", 30, "0.tar/00000.jpg"), ("key", 6, samples[0]["txt"])):
        output = tmp_path / f"{tower}.npz"
        assert main(["embed", f"checkpoint={unbroken}", f"tower={tower}", f"output={output}"]) == 0
        with np.load(output) as saved:
            assert (len(saved["embeddings"]), saved["paths"][0]) == (count, first)
