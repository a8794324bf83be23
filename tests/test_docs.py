"""The manual's commands and Python examples, run in order in a folder like a user's.

A block whose first line names a file is saved under that name. `console` blocks need a cluster or
take minutes, and are not run.
"""

import re
import shlex
import shutil
import sys

import pytest
import torch

from contrastive.cli.main import main
from tests.kinds.signals import write_recording, write_signals, write_ts_folder
from tests.kinds.tables import write_genes, write_loans
from tests.pairs.tables import write_rows
from tests.runs import QUIET, ROOT, npz_data, photo_folder, small_noise, train
from tests.shards.writing import sample, write_tar
from tests.tiny_models import WORDS, tiny_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TINY_MODELS = {"google": "siglip", "sentence-transformers": "bert", "facebook": "dinov2"}
MY_MODULE = """
from torchvision.datasets import FakeData

def MyDataset(some_arg):
    return FakeData(20, (3, 8, 8), num_classes=2)
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    home = tmp_path_factory.mktemp("prepared")
    data = photo_folder(home / "photos", each=12)
    for name in ("labelled", "incoming", "imagenet"):
        shutil.copytree(home / "photos", home / name)
    (home / "photos" / "list.csv").write_text(
        "path\n" + "".join(f"cat/{i}.png\n" for i in range(8))
    )
    (home / "my_module.py").write_text(MY_MODULE)
    npz_data(home)
    write_genes(home)
    write_loans(home)
    write_signals(home)
    write_ts_folder(home / "Waves")
    write_recording(home / "sensors.csv")
    tiny_model("bert", home)
    faq = [{"question": f"{a} {b}", "answer": f"the {b} {a}"} for a in WORDS for b in WORDS[:3]]
    write_rows(home / "faq.jsonl", faq)
    (home / "notes").mkdir()
    (home / "notes" / "cards.md").write_text("# A cat\n\n" + "The cat sits on the mat.\n\n" * 9)
    tiny_model("dinov2", home)
    tiny_model("siglip", home)
    shutil.copytree(home / "photos" / "cat", home / "images")
    captions = [f"images/{i}.png,{WORDS[i]} {word}\n" for i in range(12) for word in WORDS[:2]]
    (home / "captions.csv").write_text("image,caption\n" + "".join(captions))
    log = [f"u{user},{item}\n" for user in range(15, 20) for item in range(user, user + 6)]
    (home / "log.csv").write_text("user,item\n" + "".join(log))
    (home / "this_week.csv").write_text("user,item\nu90,16\nu91,\n")
    for name, films in (("films", range(15, 26)), ("new_films", range(30, 33))):
        titles = "".join(f"{film},a {WORDS[film % 9]}\n" for film in films)
        (home / f"{name}.csv").write_text("film,title\n" + titles)
    for part in range(2):
        write_tar(home / f"shards/train-00{part}.tar", map(sample, range(part, 24, 2)))
    run = home / "runs" / "photos"
    assert train(run, *data, "encoder.channels=[8,32]", "trainer.max_steps=1") == 0
    assert main(["embed", f"checkpoint={run}", f"output={home}/features.npz"]) == 0
    return home


def shortened(words):
    """Two small steps on the CPU, with the photos in place of anything that would be downloaded."""
    command, text = words[0], " ".join(words)
    more = []
    if command in ("train", "finetune", "probe", "evaluate"):
        more += [*QUIET, "trainer.accelerator=cpu"]
    if command in ("train", "finetune"):
        more += ["trainer.max_steps=2", "batch_size=4", "trainer.precision=32-true"]
        more += small_noise(words, 16)
    has_no_images = re.search(
        r"checkpoint=|data=(table|series)|clips|mined|data.query=(?!image)", text
    )
    if command in ("train", "finetune", "probe", "evaluate") and not has_no_images:
        more += ["data.image_size=16"]
    if "data.features=" in text:
        more += ["key_encoder=hybrid", "+key_encoder.features.name='~/bert'"]
    if "encoder=static" in text:
        more += ["encoder.name=~/bert"]
    if re.search("experiment=(text_pairs|static_text)", text) and "init_from=" not in text:
        more += ["query_encoder.name=~/bert"]
    if "experiment=clip" in text:
        more += ["model=~/siglip"]
    if "experiment=image_text" in text:
        more += ["encoder.name=~/dinov2", "key_encoder=transformers", "key_encoder.name=~/bert"]
    if "experiment=" in text and not re.search("data.query=|data.root=mined", text):
        more += ["data=folder", "data.root=~/photos", "trainer.devices=1"]
    if command == "train" and not re.search("data=|experiment=", text):  # the digits are many more
        more += ["data=folder", "data.root=~/photos"]
    if "optuna" in text:
        more += ["hydra.sweeper.n_trials=2"]
    if "pretrained=true" in text:
        more += ["encoder.pretrained=false"]
        if command in ("train", "finetune"):
            more += ["callbacks=best_checkpoint", "encoder.name=test_resnet"]
    if command == "density":
        more += ["logger=none"] if "model=" in text else ["logger=none", "max_steps=50"]
    for owner, tiny in TINY_MODELS.items():
        words = [re.sub(rf"^(model|teacher)={owner}/.*", rf"\1=~/{tiny}", word) for word in words]
    return [*words, *more]


def run_line(line):
    words = shlex.split(line, comments=True)
    if words[:2] == ["python", "train.py"]:
        assert main(shortened(["train", *words[2:]])) == 0, line
    elif words[:1] == ["contrastive"]:
        if "run_dir=runs/photos" in words:
            shutil.rmtree("runs/photos")
        assert main(shortened(words[1:])) == 0, line
    else:
        assert not words, f"The test does not know how to run: {line}"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, prepared, tmp_path, monkeypatch):
    home = shutil.copytree(prepared, tmp_path / "home")
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", [*sys.path])
    if "resnet18()" in page.read_text():  # it loads the run's weights into torchvision's model
        shutil.rmtree(run := home / "runs" / "photos")
        data = "data=folder", f"data.root={home / 'photos'}"
        assert train(run, *data, "encoder=resnet18", "trainer.max_steps=1") == 0
    names = {
        name: torch.utils.data.TensorDataset(torch.rand(20, 3, 8, 8), torch.arange(20) % 2)
        for name in ("my_train_set", "my_test_set")
    }
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\S+\.(py|yaml))\n", code):
            (home / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (home / named[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_line(line)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
