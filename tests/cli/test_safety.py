"""Tables, recorded splits and the guards, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from contrastive import ImageDataModule
from contrastive.cli.main import main
from tests.runs import QUIET, npz_data, photo_folder, summary, train

FAST = ["trainer.max_steps=1", "monitor.every_n_steps=0"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    assert train(home / "run", *photo_folder(home / "photos"), *FAST) == 0
    return home / "run"


def held_out(run):
    return json.loads(Path(run, "splits.json").read_text())["splits"]["test"]["members"]


def probe(run, name, *overrides):
    assert main(["probe", f"checkpoint={run}", *QUIET, *overrides, f"run_dir={name}"]) == 0
    return Path(name)


def test_a_competitions_table_trains_and_later_commands_remember_its_columns(monkeypatch):
    photo_folder(Path("train_images"))
    rows = ["Image No,diagnosis,patient"]
    for number, file in enumerate(sorted(Path("train_images").glob("*/*.png"))):
        rows.append(f"{number},{file.parent.name},{number // 2}")
        file.rename(f"train_images/{number:03}.png")
    Path("tables").mkdir()
    Path("tables/train.csv").write_text("\n".join(rows))
    columns = {"path": "Image No", "label": "diagnosis", "group": "patient"}
    keys = [f"data.columns.{role}={heading}" for role, heading in columns.items()]
    table = ["data=csv", "data.root=tables/train.csv", "data.image_dir=train_images", *keys]
    assert train("run", *table, *FAST) == 0
    assert len({int(name[:3]) // 2 for name in held_out("run")}) * 2 == len(held_out("run")) == 4

    module = ImageDataModule("tables/train.csv", 8, columns=columns, image_dir="train_images")
    module.load()
    assert module.data.record()["splits"]["test"]["members"] == held_out("run")

    monkeypatch.chdir("tables")
    assert main(["embed", "checkpoint=../run", "output=out.npz"]) == 0
    assert np.load("out.npz")["labels"].tolist() == [0] * 8 + [1] * 8


def notes(run):
    return json.loads(Path(run, "splits.json").read_text())["notes"]


def test_later_commands_keep_the_runs_splits_after_a_file_is_added(run):
    photos = run.parent / "photos"
    photo_folder(Path("more"), each=9)
    shutil.copy("more/cat/8.png", photos / "cat/00.png")
    kept = probe(run, "kept")
    assert (held_out(kept), summary(kept)["train_items"]) == (
        held_out(run),
        summary(run)["train_items"] + 1,
    )
    assert not notes(kept)
    for name, override in {"fresh": "recorded_splits=false", "seed": "data.split_seed=1"}.items():
        assert held_out(probe(run, name, override)) != held_out(run)
        assert "without their labels" in notes(name)[0]

    further = ["data=folder", f"data.root={photos}", f"init_from={run}", "monitor.every_n_steps=0"]
    assert train("further", *further, "trainer.max_steps=1") == 0
    assert train("further", *further, "trainer.max_steps=2", "resume=true") == 0
    assert held_out("further") == held_out(run)


def test_copies_and_new_identities_are_counted(run):
    photo_folder(Path("set/train"), each=3)
    shutil.copytree("set/train/cat", "set/test/cat")
    photo_folder(Path("set/train"), each=6)
    photo_folder(Path("more"), ("a", "b", "fox"), each=3)
    Path("more/fox").rename("set/test/fox")
    data = ["data=folder", "data.root=set"]
    found = summary(probed := probe(run, "probed", *data, "recorded_splits=false"))
    assert notes(probed)[0].startswith("Left out of train: 3 images that share their content")
    assert "of the 6 test images, without their labels" in notes(probed)[1]
    assert (found["classified_items"], found["classes"]) == (3, ["cat", "dog", "fox"])
    assert 0 < found["retrieval"]["item_to_item"]["map"] <= 1
    assert main(["embed", f"checkpoint={run}", *data, "output=out.npz"]) == 0
    assert np.bincount(np.load("out.npz")["labels"]).tolist() == [9, 6, 3]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("embed checkpoint=RUN data=npz data.root=images.npz output=x/../images.npz", "input"),
        ("embed checkpoint=RUN output=images.npz", "not an earlier output"),
        ("export checkpoint=RUN output=probed/probe.safetensors", "belongs to the run"),
        ("views data=folder data.root=photos output=photos/cat/0.png", "not an earlier output"),
        ("train data=npz data.root=images.npz logger=none run_dir=mine", "config.yaml"),
        ("density input=x.npy logger=none run_dir=probed", "holds a probe run"),
    ],
)
def test_nothing_is_overwritten(run, words, message, capsys):
    npz_data(Path())
    photo_folder(Path("photos"), each=1)
    np.save("x.npy", np.eye(30))
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("lr: 1\n")
    Path("probed").mkdir()
    Path("probed/summary.json").write_text('{"format_version": 1, "kind": "probe"}')
    before = files()
    assert main(words.replace("RUN", str(run)).split()) == 1
    assert message in "".join(capsys.readouterr())
    assert {path: data for path, data in files().items() if path.name != ".lock"} == before


def test_outputs_are_replaced_by_the_next_but_never_by_their_own_reader(run):
    for words in 2 * [["embed", "output=a.npz"], ["export", "output=a.safetensors"]]:
        assert main([*words, f"checkpoint={run}"]) == 0
    assert main(["export", "checkpoint=a.safetensors", "output=./a.safetensors"]) == 1


def test_a_run_inside_its_data_resumes():
    photo_folder(Path())
    inside = ["data=folder", "data.root=.", "monitor.every_n_steps=0"]
    assert train("runs/a", *inside, "trainer.max_steps=1") == 0
    Path("runs/a/pictures").mkdir(exist_ok=True)
    shutil.copy("cat/0.png", "runs/a/pictures/views.png")
    assert train("runs/a", *inside, "trainer.max_steps=2", "resume=true") == 0
    assert summary(Path("runs/a"))["classes"] == ["cat", "dog"]


@pytest.fixture(scope="module")
def sources(run):
    """What the commands read: a run on images and its vectors, and a run on a log."""
    home, random = run.parent, np.random.default_rng(0)
    assert main(["embed", f"checkpoint={run}", f"output={home}/vectors.npz"]) == 0
    np.save(home / "rows.npy", random.normal(size=(60, 2)))
    (home / "log").mkdir()
    rows = [f"u{user},i{item}" for user in range(12) for item in random.permutation(20)[:8]]
    (home / "log/train.csv").write_text("\n".join(["user,item", *rows]))
    log = ["experiment=recommender", f"data.root={home}/log", "data.query=user", "data.key=item"]
    assert main(["train", *log, *QUIET, "epochs=1", f"run_dir={home}/recommender"]) == 0
    return home


PROBE = "probe checkpoint=HOME/run run_dir=out " + " ".join(QUIET)
DENSITY = "density input=HOME/rows.npy run_dir=out logger=none max_steps=1 density_noise=gaussian"


@pytest.mark.parametrize(
    ("words", "written"),
    [
        ("embed checkpoint=HOME/run", "features.npz"),
        ("export checkpoint=HOME/run", "encoder.safetensors"),
        ("views data=folder data.root=HOME/photos data.image_size=8", "views.png"),
        ("predict checkpoint=HOME/run", "labels.csv labels.html"),
        ("search input=HOME/vectors.npz", "hits.csv hits.html"),
        ("recommend checkpoint=HOME/recommender", "recommendations.csv"),
        ("mine checkpoint=HOME/recommender", "mined.jsonl"),
        ("mine checkpoint=HOME/recommender output=mined", "mined/train.jsonl"),
        (PROBE, "out/suspect_labels.csv out/report.html out/config.yaml out/probe.safetensors"),
        (
            "evaluate checkpoint=HOME/recommender run_dir=out " + " ".join(QUIET[:2]),
            "out/splits.json",
        ),
        (DENSITY, "out/scores.csv out/report.html out/density.safetensors"),
    ],
    ids=lambda text: text.split()[0],
)
def test_every_command_replaces_its_output_unless_it_was_edited(sources, words, written, capsys):
    words = words.replace("HOME", str(sources)).split()
    assert main(words) == main(words) == 0
    for file in map(Path, written.split()):
        file.write_bytes((original := file.read_bytes()) + b"\n")
        before = files()
        assert main(words) == 1
        assert "changed since" in capsys.readouterr().err
        assert files() == before
        file.write_bytes(original)


def test_recommend_keeps_a_log_that_looks_like_its_output(sources, capsys):
    log = shutil.copytree(sources / "log", Path("log")) / "train.csv"
    words = ["recommend", f"checkpoint={sources}/recommender", f"output={log}"]
    log.write_text(ratings := "user,item,score\nu0,i0,5\n")
    assert main(words) == main([*words, "data.root=log"]) == 1
    assert log.read_text() == ratings
    assert "this command's input" in capsys.readouterr().err
