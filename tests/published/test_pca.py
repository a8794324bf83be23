"""`pca=` on pairs, on published models, and in each format of export."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from sentence_transformers import SentenceTransformer
from torch.testing import assert_close

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.data import read_image
from tests.pairs.tables import caption_table, text_table, vector_table
from tests.published.commands import read_lines, refusal, run
from tests.runs import summary


def test_towers_that_are_exported_apart_share_their_axes(tmp_path, capsys):
    run("train", "data=pairs", *vector_table(tmp_path), "projector.out_width=12", "run_dir=run")
    rows, scores = read_lines("vectors.jsonl"), {}
    for side in ("query", "key"):
        run("export", "checkpoint=run", "pca=12", f"tower={side}", f"output={side}.safetensors")
    for name, files in {"whole": ["run"] * 2, "pca": ["query", "key"]}.items():
        query, key = (
            load_encoder(file if file == "run" else f"{file}.safetensors", tower=side)
            for file, side in zip(files, ("query", "key"), strict=True)
        )
        scores[name] = query([row["x"] for row in rows]) @ key([row["y"] for row in rows]).T
    assert_close(scores["pca"], scores["whole"], atol=1e-5, rtol=0)
    assert "tower=query or tower=key" in refusal(capsys, "export", "checkpoint=run", "pca=4")

    ndcg = {}
    for width in (12, 1):
        run("evaluate", "checkpoint=run", f"pca={width}", f"run_dir={width}")
        ndcg[width] = summary(Path(str(width)))["validation"]["ndcg_at_10"]
    assert ndcg[1] < ndcg[12] == pytest.approx(summary(Path("run"))["validation"]["ndcg_at_10"])


def test_a_published_model_becomes_a_narrower_one(bert, tmp_path, capsys):
    data, texts = ("data=pairs", *text_table(tmp_path)), ["red cat sits", "the dog runs far"]
    for output in ("narrow", "narrow.safetensors"):
        run("export", f"model={bert}", *data, "pca=5", f"output={output}")
    theirs = SentenceTransformer("narrow", device="cpu").encode(texts, convert_to_tensor=True)
    assert theirs.shape == (2, 5)
    assert_close(theirs, load_encoder("narrow.safetensors")(texts))
    assert "fitted on data" in refusal(capsys, "export", f"model={bert}", "pca=5")


def test_an_onnx_graph_holds_the_projection(tmp_path):
    caption_table(tmp_path)
    data = "data=table", "data.root=captions.jsonl", "data.input=image", "data.image_size=8"
    small = "encoder=small_cnn", "encoder.channels=[4,8]", "encoder.strides=[2,2]"
    run("train", *data, *small, "encoder.average_flips=true", "epochs=1", "run_dir=run")
    for output in ("narrow.onnx", "narrow.safetensors"):
        run("export", "checkpoint=run", "pca=4", f"output={output}")
    images = torch.stack([read_image(f"{n}.png")[:, :8, :8] for n in range(3)])
    (found,) = onnxruntime.InferenceSession("narrow.onnx").run(None, {"images": images.numpy()})
    assert found.shape == (3, 4)
    np.testing.assert_allclose(
        found, load_encoder("narrow.safetensors")(images).detach(), atol=1e-4
    )


@pytest.mark.parametrize("command", ["embed", "search", "predict", "train"])
def test_commands_that_would_ignore_it_refuse_it(command, capsys):
    assert main([command, "pca=8"]) == 1
    assert "pca" in capsys.readouterr().err
