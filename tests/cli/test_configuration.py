import subprocess
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from contrastive.cli.building.build import build
from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import quote
from contrastive.cli.help import COMMANDS, CONF
from contrastive.cli.main import main
from tests.learners import compose
from tests.runs import photo_folder, summary, train


def test_the_command_line_beats_the_method_and_nothing_leaks():
    usual = compose("method=instance_discrimination")
    assert (usual.head._target_, usual.noise._target_) == (
        "contrastive.heads.NCE",
        "contrastive.noise.Bank",
    )
    assert "log_z" not in compose("method=instance_discrimination", "head=infonce").head
    assert "momentum" not in compose("method=moco", "noise=in_batch").noise
    assert compose("data=digits").head.temperature == 0.5
    assert compose("data=digits", "head=sigmoid").head.temperature != 0.5
    assert compose("data=digits", "head.temperature=0.1").head.temperature == 0.1
    assert compose("data=cifar10", "encoder=small_cnn").encoder.channels[0] == 48


IMAGE_EXPERIMENTS = sorted(
    path.stem for path in (CONF / "experiment").iterdir() if "/data: pairs" not in path.read_text()
)


@pytest.mark.parametrize("name", IMAGE_EXPERIMENTS)
@pytest.mark.parametrize("data", ["folder", "digits"])
def test_an_experiment_holds_with_other_data(name, data):
    own, other = compose(f"experiment={name}"), compose(f"experiment={name}", f"data={data}")
    assert own.data.image_size == other.data.image_size != "auto"
    for key in own.keys() - {"data", "recipe"}:
        assert own[key] == other[key], key
    assert all(
        build(own[key]) is not None for key in ("head", "noise", "augment", "method", "schedule")
    )


def test_no_means_false():
    assert compose("logger.user_images=no").logger.user_images is False


def test_the_users_configs_come_first(tmp_path):
    (tmp_path / "head").mkdir()
    (tmp_path / "head" / "nce.yaml").write_text("mine: true\n")
    assert Configurator("train", [], str(tmp_path)).job(["head=nce"]).config.head == {"mine": True}


@given(st.text("ab\\\"' ,=é[(~", min_size=1))
def test_quoting_survives_hydras_parser(text):
    assert OverridesParser.create().parse_override(f"a={quote(text)}").value() == text


@pytest.mark.parametrize("name", ["données", "photos (1)", "John's", "~/x", "2024_01", "a=b,c"])
def test_any_folder_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    photo_folder(tmp_path / name.removeprefix("~/"))
    assert train(f"{name}-run", "data=folder", f"data.root={name}", "trainer.max_steps=1") == 0
    assert summary(tmp_path / f"{name.removeprefix('~/')}-run")["classes"] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("head=infonc", "Choose from byol, cosent, debiased, decoupled, infonce"),
        ("epoch=3", "'epoch'"),
        ("head.temprature=1", "head.temprature"),
        ("+head.colour=red", "colour"),
        ("+optimizer.colour=red", "colour"),
        ("head.temperature=0", "temperature must be above 0"),
        ("head=nce,infonce", "-m"),
        ("epochs", "KEY=VALUE"),
        ("--fast", "--help"),
        ("epochs=0", "epochs must be"),
        ("batch_size=big", "batch_size must be"),
        ("optimizer.lr=-1", "optimizer"),
        ("data=folder", "data.root"),
        ("data=folder data.root=nowhere", "nowhere"),
        ("data.root=photos", "data=folder"),
        ("encoder=timm", "encoder.name"),
        ("encoder=torchvision encoder.name=resnet19", "resnet19"),
        ("method=supcon data.labels=none", "needs labels"),
        ("method=nnclr noise=queue", "noise=in_batch"),
        ("objective=loss", "effective_rank"),
        ("init_from=nowhere", "nowhere"),
        ("trainer.precision=8", "precision"),
        ("trainer.num_nodes=2", "torchrun"),
        ("+trainer.max_epochs=3", "Use epochs"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(tmp_path, capsys, settings, message):
    assert main(["train", *settings.split(), f"run_dir={tmp_path}/run"]) == 1
    error = capsys.readouterr().err
    assert message.lower() in error.lower()
    assert len(error.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def loaded_by(*steps):
    """After each step, a line of the packages that one new process has loaded so far."""
    show = "import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    code = "; ".join(["import gc; gc.disable()", *(f"{step}; {show}" for step in steps)])
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def test_help_lists_the_commands_without_loading_torch():
    output = loaded_by("from contrastive.cli.main import main; main(['--help'])")
    assert all(f"contrastive {command} " in output for command in COMMANDS)
    assert "torch" not in output.splitlines()[-1].split()


def test_the_data_and_the_library_load_no_lightning_and_python_loads_neither_hydra_nor_wandb():
    output = loaded_by(
        "import contrastive.data",
        "from contrastive import NCE, Head, InfoNCE, load_encoder",
        "from contrastive import *; import contrastive.training.callbacks",
    )
    data, library, everything = (set(line.split()) for line in output.splitlines())
    assert not data & {"sklearn", "torchvision"}
    assert "torch" in library and "pytorch_lightning" not in library
    assert not everything & {"hydra", "wandb"}
