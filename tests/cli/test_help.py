"""`--help` lists what a command reads, which is found by watching it run."""

import re

import pytest
import yaml
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import leaves
from contrastive.cli.help import COMMANDS, groups_of, settings_in, settings_of
from contrastive.cli.job import Job
from contrastive.cli.main import main
from tests.pairs.tables import write_rows
from tests.runs import QUIET, photo_folder, train
from tests.tiny_models import WORDS, tiny_model

CONFIGURED = [name for name, command in COMMANDS.items() if command.reads]
SILENT = " ".join(QUIET)
STEP = f"trainer.max_steps=1 batch_size=4 {SILENT}"
PHOTOS = "data=folder data.root=photos data.image_size=8"
LOG = "experiment=next_item data.root=log.jsonl data.query=user data.key=item"
FAQ = "data=pairs data.root=faq.jsonl data.query=question data.key=answer"
TEXTS = "data=table data.root=faq.jsonl data.input=answer"
USES = {
    "train": [
        f"{PHOTOS} {STEP} init_from=run",
        f"{LOG} {STEP} projector.hidden=[]",
        f"model=bert teacher=bert {TEXTS} {STEP}",
    ],
    "probe": [f"checkpoint=run {SILENT} evaluation.baselines=true"],
    "evaluate": [f"checkpoint=run {SILENT}", f"model=bert {FAQ} {SILENT}"],
    "mine": ["checkpoint=films", f"model=bert {FAQ}"],
    "finetune": [f"checkpoint=run {STEP}", f"model=bert {TEXTS} data.columns.label=topic {STEP}"],
    "views": [PHOTOS],
    "embed": ["checkpoint=run", f"model=bert {TEXTS} output=texts.npz"],
    "predict": ["checkpoint=run", f"model=bert {FAQ} classes=[red,blue]"],
    "search": [
        "input=features.npz checkpoint=run query=photos/cat",
        "input=texts.npz model=bert query=red",
    ],
    "recommend": ["checkpoint=films"],
    "export": [
        "checkpoint=run",
        "model=bert data.image_size=8 output=bert.safetensors",
        "checkpoint=run pca=2",
        f"model=bert {FAQ} pca=2",
    ],
    "density": [
        "input=features.npz max_steps=1 density_noise=gaussian logger=none run_dir=fit",
        "input=features.npz model=fit logger=none",
    ],
}
# Shared code looks at these, but they cannot change the command's result.
IDLE = {
    "finetune": "head noise method projector widths init_from teacher evaluation",
    "evaluate": "init_from",
    "mine": "init_from seed widths",
    "export": "init_from seed widths",
    "density": "plugins",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    photo_folder(home / "photos", each=12)
    log = [{"user": f"u{user}", "item": user + n} for user in range(6) for n in range(8)]
    write_rows(home / "log.jsonl", log)
    faq = [
        {"question": f"{a} {b}", "answer": f"the {b} {a}", "topic": b}
        for a in WORDS
        for b in WORDS[:3]
    ]
    write_rows(home / "faq.jsonl", faq)
    tiny_model("bert", home)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert train("run", *PHOTOS.split(), "epochs=1", "encoder=small_cnn") == 0
        assert main(["train", *f"{LOG} {STEP} run_dir=films".split()]) == 0
        assert main(["embed", "checkpoint=run"]) == 0
        assert main(["embed", "model=bert", *TEXTS.split(), "output=texts.npz"]) == 0
    return home


def keys_read(command, monkeypatch):
    """The keys that the command's uses look up, in the config or in its plain copy."""
    read, get, settings, run = set(), DictConfig._get_impl, Job.settings, Job.run

    def watched_get(node, key, *rest, **options):
        if key in node.keys():  # noqa: SIM118 (`in node` resolves the value)
            read.add(node._get_full_key(key))
        return get(node, key, *rest, **options)

    class Watched(dict):
        def __getitem__(self, key):
            read.add(key)
            return super().__getitem__(key)

    def watched_run(job):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(DictConfig, "_get_impl", watched_get)
            if command not in ("train", "finetune"):  # a checkpoint takes only a plain dict
                patch.setattr(Job, "settings", lambda job: Watched(settings(job)))
            return run(job)

    monkeypatch.setattr(Job, "run", watched_run)
    for words in USES[command]:
        assert main([command, *words.split()]) == 0
    return read


@pytest.mark.parametrize("command", CONFIGURED)
def test_a_command_lists_the_keys_that_it_reads(command, home, monkeypatch):
    monkeypatch.chdir(home)
    groups, keys = set(groups_of(command)), {setting.key for setting in settings_of(command)}
    read = keys_read(command, monkeypatch)
    # The first two only set other keys, and the last is read by Hydra.
    assert (keys | groups) - read <= {"experiment", "model", "module._target_"}

    config = OmegaConf.to_container(Configurator(command, []).job([]).config)
    covered = {*groups, "recipe", "data", *IDLE.get(command, "").split()}
    others = {key for key, _ in leaves(config) if key.partition(".")[0] not in covered}
    assert {key for key in others & read if "._" not in key} <= keys


@pytest.mark.parametrize("command", CONFIGURED)
def test_the_defaults_in_the_help_are_the_commands(command, capsys):
    assert main([command, "--help"]) == 0
    shown = dict(re.findall(r"^  ([\w.]+)=(\S+)", capsys.readouterr().out, re.MULTILINE))
    named = {*groups_of(command), *shown, *(key.partition(".")[0] for key in shown)}
    assert named >= set(COMMANDS[command].reads.split())

    base = ["data=pairs"] * (command != "density")
    config = Configurator(command, []).job(base).config
    for key, default in shown.items():
        if default != "RECIPE":
            assert OmegaConf.select(config, key, default="absent") == yaml.safe_load(default), key


def test_embed_does_not_list_training_keys(capsys):
    training = ["epochs=3", "optimizer=sgd", "head=nce", "trainer.max_steps=5"]
    assert main(["embed", "--help"]) == 0
    text = capsys.readouterr().out
    assert "output=features.npz" in text.partition("Keys")[2]
    assert not [word for word in training if f"  {word.partition('=')[0]}" in text]
    assert "--multirun" not in text


def test_comments_are_read_above_and_after_a_key(tmp_path):
    file = tmp_path / "conf.yaml"
    file.write_text("a: [1] # one\nb:\n  _target_: x\n  # Two\n  # lines.\n  c: null\nd: {e: 2}\n")
    expected = [("a", "[1]", "one"), ("b.c", "null", "Two lines."), ("d.e", "2", "")]
    assert list(settings_in(file)) == expected
