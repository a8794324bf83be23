"""One recipe for Python and the command, and settings that are obeyed or refused."""

import inspect
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import pytest
import pytorch_lightning as pl
import torch
import yaml

from contrastive import ContrastiveModule, ImageDataModule, PairDataModule, TableDataModule
from contrastive import encoders as e
from contrastive.cli.config.configure import Configurator
from contrastive.cli.help import CONF, options_of
from contrastive.cli.main import main
from contrastive.data.splits.splitter import Splitter
from contrastive.heads import Sigmoid
from contrastive.modality import modality_of
from contrastive.recipe import Recipe
from contrastive.seeds import derive_seed
from tests.kinds.signals import write_signals
from tests.pairs.tables import write_rows
from tests.runs import QUIET, assert_same_state, checkpoint, photo_folder, summary
from tests.tiny_models import WORDS, tiny_model

PLAIN = [*QUIET, "trainer.accelerator=cpu", "trainer.precision=32-true", "monitor.every_n_steps=0"]
PHOTOS = "data=folder data.root=photos"
STEPS = 3


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    photo_folder(home / "photos", each=12)
    write_signals(home)
    tiny_model("whisper", home)
    tiny_model("bert", home)
    rows = [
        {"q": f"{a} {b}", "a": f"the {b} {a}", "level": i % 5, "user": f"u{i % 30}"}
        | {"film": f"f{i % 37}", "basket": [a, b, "x"], "topic": a}
        | {"x": [i / 9, i % 7 + 0.5], "y": [i % 5 + 0.5, i / 3, 0.1]}
        for i, (a, b) in enumerate((a, b) for a in WORDS for b in WORDS[:8])
    ]
    write_rows(home / "rows.jsonl", rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert train("run", f"{PHOTOS} data.image_size=8 batch_size=4 epochs=1") == 0
    return home


@pytest.fixture(autouse=True)
def home(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "home"))
    monkeypatch.setattr(sys, "path", list(sys.path))


def train(run, words, command="train"):
    return main([command, *PLAIN, *words.split(), f"run_dir={run}"])


def config_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def explained(capsys, words):
    """Each key's value and layer."""
    capsys.readouterr()
    assert main(["train", *words.split(), "--explain"]) == 0
    lines = re.findall(r"(?m)^([\w.]+)=(.*?) +# (.*)$", out := capsys.readouterr().out)
    assert len(lines) == len(out.splitlines())
    return {key: (value, layer) for key, value, layer in lines}


def column(root, name, encoder, words="", **options):
    """A case of one column: the command, the data module, and a function of that to the encoder."""
    spelled = f"[{','.join(name)}]" if isinstance(name, list) else name
    words = f"data=table data.root={root} data.input={spelled} {words}"
    return words, partial(TableDataModule, root, name, **options), {"encoder": encoder}


def pairs(query, key, encoders, words="", **options):
    words = f"data=pairs data.root=rows.jsonl data.query={query} data.key={key} {words}"
    return words, partial(PairDataModule, "rows.jsonl", query, key, **options), encoders


def fitted(make, role="query"):
    return lambda data: make(data.training_items(role))


def bert(_):
    return e.text_encoder("bert")


def images(words, encoder):
    words = f"{PHOTOS} data.image_size=8 {words}"
    return words, partial(ImageDataModule, "photos"), {"encoder": encoder}


def two(make):
    return {f"{role}_encoder": fitted(make, role) for role in ("query", "key")}


TEXTS = "query_encoder=text query_encoder.name=bert"
CASES = {
    "image": images("", lambda _: e.small_cnn(8)),
    "plain": images("encoder=plain_cnn", lambda _: e.plain_cnn(8)),
    "resnet": images("encoder=resnet18", lambda _: e.from_torchvision(8, "resnet18")),
    "pretrained": images("init_from=run", lambda _: e.load_encoder("run")),
    "text": column("rows.jsonl", "q", bert, "encoder.name=bert"),
    "text with positives": column(
        "rows.jsonl", "q", bert, "encoder.name=bert data.positives=topic", positives="topic"
    ),
    "static": column(
        "rows.jsonl", "q", lambda _: e.static_encoder("bert"), "encoder=static encoder.name=bert"
    ),
    "vector": column("rows.jsonl", "x", fitted(e.VectorEncoder.standardizing)),
    "row": column("rows.jsonl", ["level", "topic"], fitted(e.RowEncoder.fitted)),
    "row near in time": column(
        "signals.csv",
        ["caption", "colour"],
        fitted(e.RowEncoder.fitted),
        "data.columns.time=day data.columns.group=none data.within=1",
        columns={"time": "day", "group": "none"},
        within=1,
    ),
    "audio with positives": column(
        "signals.csv",
        "audio",
        lambda _: e.AudioEncoder(),
        "data.positives=colour",
        positives="colour",
    ),
    "id": column(
        "rows.jsonl", "film", fitted(e.IdEncoder), "data.positives=topic", positives="topic"
    ),
    "ids": column("rows.jsonl", "basket", fitted(e.IdListEncoder)),
    "series": column("signals.csv", "series", fitted(e.SeriesEncoder.fitted)),
    "audio": column("signals.csv", "audio", lambda _: e.AudioEncoder()),
    "speech": column(
        "signals.csv", "audio", lambda _: e.speech_encoder("whisper"), "model=whisper"
    ),
    "pairs of ids": pairs("user", "film", two(e.IdEncoder)),
    "pairs of vectors": pairs("x", "y", two(e.VectorEncoder.standardizing)),
    "pairs of texts": pairs("q", "a", {"query_encoder": bert}, TEXTS),
    "scored pairs": pairs(
        "q",
        "a",
        {"query_encoder": bert},
        f"{TEXTS} data.columns.score=level",
        columns={"score": "level"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_python_and_the_command_reach_the_same_weights(case):
    words, make_data, makers = CASES[case]
    assert train("command", f"{words} trainer.max_steps={STEPS}") == 0

    data, encoders = make_data(), []
    for group, make in makers.items():
        torch.manual_seed(derive_seed(0, group))
        encoders.append(make(data))
    module = ContrastiveModule(encoders[0], key_encoder=(*encoders, None)[1], seed=0)
    recipe = module.recipe_of(table_of(make_data))
    flags = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=recipe.epochs, max_steps=STEPS, **flags)
    trainer.fit(module, data)
    saved = checkpoint(Path("command"))
    assert trainer.global_step == saved["global_step"] > 0
    assert module.recipe == recipe and recipe.epochs == config_of("command")["epochs"]
    torch.testing.assert_close(module.state_dict(), saved["state_dict"], rtol=0, atol=0)


class LargeTable(e.VectorEncoder):
    trains_by_rows = True


def large_table(ids) -> LargeTable:
    return LargeTable(ids)


@pytest.mark.parametrize(
    "target, optimizer",
    [("LargeTable", "RowAdagrad"), ("large_table", "RowAdagrad"), ("e.VectorEncoder", "AdamW")],
)
def test_a_users_large_table_is_trained_by_rows(target, optimizer, capsys):
    data = "data=pairs data.root=rows.jsonl data.query=x data.key=y"
    settings = explained(capsys, f"{data} +key_encoder._target_={__name__}.{target}")
    assert settings["optimizer._target_"][0].endswith(optimizer)


def table_of(make_data):
    (data := make_data(**{"image_size": 8} if make_data.func is ImageDataModule else {})).load()
    return data.data.table


def test_one_line_changes_a_default_for_both(monkeypatch, capsys):
    kind = modality_of("vector")
    monkeypatch.setattr(kind, "defaults", Recipe(encoder="mlp", temperature=0.7, optimizer="muon"))
    settings = explained(capsys, CASES["vector"][0])
    assert settings["head.temperature"] == ("0.7", "vectors")
    assert settings["optimizer._target_"][0].endswith("Muon")
    module = ContrastiveModule(e.VectorEncoder(2), views=kind.views(None, Recipe()))
    assert module.learner.head.temperature == pytest.approx(0.7)
    assert type(module.configure_optimizers()).__name__ == "Muon"


@pytest.mark.parametrize("group", ["head", "noise", "optimizer", "encoder"])
def test_a_part_has_the_same_defaults_in_its_signature_and_in_its_config(group):
    """torch's own optimisers are not ours to change, and NCE() is the textbook's."""
    compared = 0
    for option in set(options_of(group)) - {"adamw", "sgd", "nce", "nce_anchor", "auto"}:
        job = Configurator("train", []).job(["data=npz", f"{group}={option}"])
        settings = job.settings()[group]
        for name, one in inspect.signature(resolve_name(settings["_target_"])).parameters.items():
            is_base = not job.origins.get(f"{group}.{name}", "").endswith(("start", "scratch"))
            if name in settings and one.default is not one.empty and is_base:
                default = list(one.default) if isinstance(one.default, tuple) else one.default
                assert settings[name] == default or (settings[name], default) == ({}, None), (
                    option,
                    name,
                )
                compared += 1
    assert compared > 3 and Sigmoid().bias == -8


def test_the_configs_hold_no_second_default():
    assert not [path for path in CONF.rglob("*.yaml") if "oc.select" in path.read_text()]


def test_the_recipe_loads_no_library():
    code = "import contrastive.recipe, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "contrastive.recipe" in loaded
    assert not {"torch", "hydra", "omegaconf"} & set(loaded.split())


def test_explain_names_the_layer_of_each_setting(capsys):
    settings = explained(capsys, f"{PHOTOS} init_from=run method=instance_discrimination seed=3")
    assert settings["head.temperature"] == ("0.5", "a pretrained start")
    assert settings["batch_size"] == ("64", "a pretrained start")
    assert settings["optimizer.lr"] == ("0.006", "small_cnn")
    assert settings["augment.count"] == ("1", "method=instance_discrimination")
    assert settings["schedule.warmup"] == ("0.1", "the base recipe")
    assert settings["seed"] == ("3", "the command line")
    assert settings["data.source.root"] == ("photos", "the command line")
    settings = explained(capsys, "experiment=fashion_mnist recipe.grid=5")
    assert settings["encoder.grid"] == ("5", "the command line")
    assert settings["encoder.whiten"] == ("true", "small_cnn")
    assert settings["epochs"][1] == "experiment=fashion_mnist"
    assert not Path("runs").exists()


def test_a_run_names_its_recipe_and_records_what_is_in_effect(capsys):
    assert train("next", f"{PHOTOS} init_from=run batch_size=1024 trainer.max_steps=1") == 0
    name = "a pretrained start + pretrained on images + small_cnn"
    assert f"Recipe: {name}" in capsys.readouterr().out
    config, facts = config_of("next"), summary(Path("next"))
    assert config["batch_size"] == facts["train_items"] < 24
    assert (config["encoder"]["freeze"], config["encoder"]["lr_scale"]) == ("norms", 0.2)
    assert (config["data"]["kind"], config["data"]["image_size"]) == ("image", 8)
    assert "recipe" not in config and "size" not in config["noise"]
    assert "answers_removed" not in config["evaluation"]
    assert facts["recipe"] == name and facts["versions"]["torch"] == torch.__version__.split("+")[0]
    assert {"contrastive", "commit"} <= facts["versions"].keys()


@pytest.mark.parametrize("case", ["text", "row", "pairs of texts", "pairs of vectors"])
def test_a_config_without_its_unread_keys_repeats_the_run(case):
    assert train("first", f"{CASES[case][0]} trainer.max_steps=2") == 0
    config = config_of("first")
    assert "image_size" not in config["data"] and ("encoder" in config) != ("pairs" in case)
    assert "freeze: auto" not in Path("first/config.yaml").read_text()
    assert main(["train", "-cp", "first", "-cn", "config", "run_dir=second"]) == 0
    assert_same_state(Path("first"), Path("second"))
    assert config_of("second") == config | {"run_dir": "second"}


def test_an_experiments_optimiser_stays_when_it_is_adjusted(capsys):
    settings = explained(capsys, "experiment=recommender optimizer.weight_decay=0")
    assert settings["optimizer._target_"][0].endswith("RowAdagrad")
    assert settings["optimizer.lr"][0] == "0.03"


@pytest.mark.parametrize("start", ["data=pairs", "experiment=text_pairs", "experiment=static_text"])
def test_scores_choose_the_same_head_everywhere(start, capsys):
    scored = f"{start} data.columns.score=level"
    assert explained(capsys, scored)["head._target_"][0].endswith("CoSENT")
    assert explained(capsys, f"{scored} data.min_score=3")["head._target_"][0].endswith("InfoNCE")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train +recipe.temprature=3", "Did you mean recipe.temperature?"),
        ("train recipe.temperature=3 head=sigmoid", "none of the chosen parts"),
        ("train noise.size=16", "in-batch noise"),
        ("train +monitor.colour=red", "nothing reads it"),
        ("train projector.hidden=null projector.out_width=8", "no projector"),
        (f"train {CASES['vector'][0]} data.image_size=8", "holds vectors"),
        (f"train {CASES['pairs of ids'][0]} encoder.grid=1", "query_encoder and key_encoder"),
        (f"train {PHOTOS} init_from=run encoder.grid=3", "saved encoder"),
        ("train -m seed=0,1 noise.size=16", "in-batch noise"),
        ("probe checkpoint=run +labels_per_class=0.1", "`contrastive probe` does not read it"),
        ("probe checkpoint=run data.image_size=16", "saved encoder"),
        ("probe -m checkpoint=run encoder.feature_layers=2,3", "saved encoder"),
        ("predict checkpoint=run data.image_size=16", "saved encoder"),
        ("export checkpoint=run encoder.grid=3", "saved encoder"),
        ("embed checkpoint=run epochs=3", "`contrastive embed` does not read it"),
        ("embed checkpoint=run data.test_fraction=0.5", "all splits"),
        ("finetune checkpoint=run head=nce", "`contrastive finetune` does not read it"),
        ("train -m head=nce,infonce --cfg job", "one job, and head has several values"),
    ],
)
def test_a_key_that_would_not_be_read_is_refused(words, message, capsys):
    assert main(words.split()) == 1
    assert message in capsys.readouterr().err
    assert not [*Path().glob("runs/**/summary.json"), *Path().glob("features.npz")]


def test_a_key_that_anything_reads_is_accepted(capsys):
    assert explained(capsys, "+t=0.3 recipe.temperature=${t}")["head.temperature"][0] == "0.3"
    assert explained(capsys, "+head.margin=2")["head.margin"][0] == "2"
    grid = f"-m {PHOTOS} data.image_size=8 trainer.max_steps=1 noise=in_batch,queue noise.size=8"
    assert train("grid", grid) == 0
    assert [config_of(f"grid/{n}")["noise"].get("size") for n in "01"] == [None, 8]


def test_each_job_of_a_sweep_has_its_own_recipe():
    words = CASES["text"][0]
    assert train("grid", f"-m {words} encoder=static,text trainer.max_steps=1") == 0
    targets = [config_of(f"grid/{n}")["optimizer"]["_target_"].split(".")[-1] for n in "01"]
    assert targets == ["RowAdagrad", "AdamW"]


def test_a_users_file_for_a_kind_is_a_layer_and_its_unknown_keys_are_refused(capsys):
    (file := Path("conf/modality/vector.yaml")).parent.mkdir(parents=True)
    file.write_text("# @package _global_\nrecipe: {epochs: 7, muon_lr: 0.1}\n")
    words = f"--config-dir conf {CASES['vector'][0]}"
    assert explained(capsys, words)["epochs"] == ("7", "modality=vector")
    file.write_text("# @package _global_\nrecipe: {epoch: 7}\n")
    assert train("typo", words) == 1 and "recipe.epochs?" in capsys.readouterr().err


def test_a_frozen_encoder_is_fine_tuned_by_its_classifier_alone():
    assert train("tuned", "checkpoint=run encoder.freeze=all epochs=2", "finetune") == 0
    before, after = (e.load_encoder(run).state_dict() for run in ("run", "tuned"))
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    (state,) = checkpoint(Path("tuned"))["optimizer_states"]
    assert len(state["state"]) == 2  # the classifier's weight and bias


@pytest.mark.parametrize("way", ["resume", "resume=true"])
def test_a_resumed_finetune_needs_nothing_of_its_start(way):
    words = "checkpoint=run batch_size=4 epochs=2"
    assert train("whole", words, "finetune") == 0
    assert train("part", f"{words} trainer.max_steps=2", "finetune") == 0
    shutil.rmtree("run")
    other = "data.image_size=16 encoder.grid=1 data.split_seed=1 augment=simclr trainer.max_steps=1"
    assert train("run", f"{PHOTOS} {other}") == 0
    if way == "resume":
        assert main(["resume", "part", "trainer.max_steps=-1"]) == 0
    else:
        assert train("part", f"{words} resume=true", "finetune") == 0
    assert_same_state(Path("whole"), Path("part"))


@pytest.mark.parametrize(
    "words",
    [
        f"{PHOTOS} init_from=run batch_size=4",
        f"{pairs('q', 'a', {})[0]} model=bert data.corpus=corpus.jsonl batch_size=32",
        f"{CASES['pairs of ids'][0]} data.features=about data.catalogue=films.jsonl batch_size=32",
    ],
    ids=["init_from", "model and corpus", "catalogue"],
)
def test_a_run_resumes_from_elsewhere_after_its_project_was_renamed(words, tmp_path, monkeypatch):
    write_rows(Path("corpus.jsonl"), [{"a": f"far {word}"} for word in WORDS])
    write_rows(Path("films.jsonl"), [{"film": f"f{n}", "about": [n / 7, 0.5]} for n in range(37)])
    assert train("whole", f"{words} epochs=2") == 0
    assert train("part", f"{words} epochs=2 trainer.max_steps=2") == 0
    monkeypatch.chdir(tmp_path)
    Path("home").rename("renamed")
    assert main(["resume", "renamed/part", "trainer.max_steps=3"]) == 0
    monkeypatch.chdir("renamed")
    assert train("part", f"{words} epochs=2 resume=true") == 0
    assert_same_state(Path("whole"), Path("part"))


def test_a_run_keeps_its_settings_and_splits_when_their_defaults_change(monkeypatch, capsys):
    words = f"{PHOTOS} data.image_size=8 batch_size=4 epochs=2"
    assert train("whole", words) == train("part", f"{words} trainer.max_steps=2") == 0
    changed = Recipe(encoder="small_cnn", augment="simclr", optimizer="muon", temperature=0.9)
    monkeypatch.setattr(modality_of("image"), "defaults", changed)
    monkeypatch.setattr("contrastive.data.prepare.Splitter", another_rule)
    assert train("part", f"{words} resume=true") == 0
    assert "head.temperature=0.2" in capsys.readouterr().out
    assert_same_state(Path("whole"), Path("part"))


def another_rule(test, validation, seed, *more):
    return Splitter(test, validation, seed + 1, *more)
