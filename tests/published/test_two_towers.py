"""CLIP and SigLIP: the start, tuning, zero-shot labels and the export, against transformers."""

import csv
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from torch.testing import assert_close

from contrastive import load_encoder
from contrastive.cli.building.assembly import assemble
from contrastive.cli.config.configure import Configurator
from contrastive.data import read_image
from tests.pairs.tables import SMALL, caption_table
from tests.published.commands import refusal, run
from tests.tiny_models import tiny_model

TEXTS, FILES = ["a red cat", "a green cat", "a blue cat"], ["0.png", "1.png", "2.png"]


@pytest.fixture(params=["clip", "siglip"])
def model(request, tmp_path):
    folder = tiny_model(request.param, tmp_path)
    whole = transformers.AutoModel.from_pretrained(folder)
    whole.logit_scale.data.fill_(3.5)
    if request.param == "siglip":
        whole.logit_bias.data.fill_(-4.5)
    whole.save_pretrained(folder)
    return folder


@torch.no_grad()
def their_logits(folder):
    """(images, texts), as the model's own library gives them."""
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.AutoImageProcessor.from_pretrained(folder)
    tokens = tokenizer(TEXTS, padding="max_length", max_length=24, return_tensors="pt").input_ids
    pixels = images([Image.open(file) for file in FILES], return_tensors="pt").pixel_values
    return model(input_ids=tokens, pixel_values=pixels).logits_per_image


def our_logits(images, texts, temperature, bias):
    cosines = images.eval()([read_image(file) for file in FILES]) @ texts.eval()(TEXTS).T
    return cosines / temperature + (bias or 0)


@pytest.mark.parametrize(
    "start",
    [
        ["experiment=clip", "model={}"],
        ["data=pairs", "model={}"],
        ["experiment=image_text", "encoder.name={}", "key_encoder=transformers"],
        ["data=pairs", "query_encoder=transformers", "key_encoder=transformers"],
    ],
)
def test_training_starts_at_the_models_own_scores(model, start, tmp_path):
    named = [text.partition("=")[0] + ".name={}" for text in start if "=transformers" in text]
    named += ["head=sigmoid"] * bool(named and model.name == "siglip")
    overrides = [text.format(model) for text in (*start, *named)]
    job = Configurator("train", []).job([*SMALL, *overrides, *caption_table(tmp_path)])
    learner = assemble(job)[0].learner
    scale = learner.head.temperature, getattr(learner.head, "bias", None)
    assert_close(our_logits(*learner.towers, *scale), their_logits(model), atol=0.02, rtol=0)


@pytest.mark.parametrize("tuning", [[], ["query_encoder.lora=2", "key_encoder.freeze=none"]])
def test_the_export_is_one_model_with_the_runs_scores(model, tuning, tmp_path):
    settings = [*caption_table(tmp_path), "epochs=2", "optimizer.lr=0.02", *tuning]
    run("train", "experiment=clip", f"model={model}", *settings, "run_dir=run")
    run("export", "checkpoint=run", "output=tuned")
    towers = [load_encoder("run", tower=side) for side in ("query", "key")]
    assert bool(list(towers[1].projector.parameters())) != bool(tuning)
    scale, exported = torch.load("run/checkpoints/last.ckpt")["scale"], their_logits("tuned")
    assert_close(exported, our_logits(*towers, *scale), atol=0.02, rtol=0)
    assert not torch.allclose(exported, their_logits(model), atol=0.2)
    assert transformers.AutoProcessor.from_pretrained("tuned")(text=TEXTS[:1]).input_ids


def test_zero_shot_labels_are_the_models_own(model, tmp_path, capsys):
    caption_table(tmp_path)
    Path("some").mkdir()
    for file in FILES:
        Path("some", file).write_bytes(Path(file).read_bytes())
    command = [f"model={model}", "classes=[red,green,blue]", "data=folder", "data.root=some"]
    run("predict", *command, "template=a {} cat")
    with Path("labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    best = their_logits(model).softmax(1).max(1)
    assert [row["label"] for row in rows] == [TEXTS[n].split()[1] for n in best.indices]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(best.values, abs=0.01)
    assert "template needs {}" in refusal(capsys, "predict", *command, "template=a cat")

    run("embed", f"model={model}", "data=folder", "data.root=some")
    run("search", "input=features.npz", f"model={model}", f"query={TEXTS[0]}", "top=1")
    assert FILES[their_logits(model)[:, 0].argmax()] in Path("hits.csv").read_text()
