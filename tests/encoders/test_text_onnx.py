"""A text tower's ONNX file, run as a program would run it: from its metadata alone."""

import numpy as np
import onnxruntime
import pytest
import torch
from tokenizers import Tokenizer
from torch import nn

from contrastive.encoders import Tower, text_encoder
from contrastive.modalities.text.model import Prompts
from contrastive.modalities.text.onnx_export import SAMPLES, export_text_onnx
from tests.tiny_models import tiny_model

TEXTS = ["a red cat sits on the mat", "dog", "a bird flies far away " * 6]


def run(path, texts):
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch([metadata["prompt"] + text for text in texts])
    ids, mask = np.array([[row.ids, row.attention_mask] for row in rows]).transpose(1, 0, 2)
    (vectors,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
    return torch.from_numpy(vectors), metadata


@pytest.mark.parametrize("kind", ["bert", "llama", "siglip"])
@pytest.mark.slow
def test_the_file_gives_the_towers_vectors(kind, tmp_path):
    encoder = text_encoder(tiny_model(kind, tmp_path))
    encoder.prompts = Prompts(default="the blue ", pooled=False)
    tower = Tower(encoder, nn.Linear(16, 4))
    export_text_onnx(encoder, tower.projector, tmp_path / "text.onnx")
    assert b'.py", line' not in (tmp_path / "text.onnx").read_bytes()  # no stack trace
    for texts in (TEXTS, ["cat"]):
        torch.testing.assert_close(run(tmp_path / "text.onnx", texts)[0], tower.eval()(texts))


def test_int8_reports_its_cosine_to_the_float_vectors(tmp_path, capsys):
    encoder = text_encoder(tiny_model("bert", tmp_path))
    tower = Tower(encoder, nn.Linear(16, 4, bias=False)).eval()
    export_text_onnx(encoder, tower.projector, tmp_path / "text.onnx", int8=True)
    vectors, metadata = run(tmp_path / "text.onnx", SAMPLES)
    cosine = (vectors * tower(SAMPLES)).sum(1).mean().item()
    assert 0.99 < cosine < 1 - 1e-5
    assert float(metadata["cosine_to_float"]) == pytest.approx(cosine, abs=1e-5)
    assert f"mean cosine of {cosine:.4f}" in capsys.readouterr().out
