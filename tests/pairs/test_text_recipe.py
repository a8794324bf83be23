"""experiment=text_pairs, from a table to a folder for sentence-transformers."""

import pytest
import torch

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.encoders import text_encoder
from tests.pairs.tables import text_table, train
from tests.runs import summary
from tests.tiny_models import tiny_model

TEXTS = ["red cat sits", "the bird flies far blue"]


def test_the_start_is_the_published_model_and_the_result_exports(tmp_path, capsys):
    from sentence_transformers import SentenceTransformer

    run, model, folder = tmp_path / "run", tiny_model("bert", tmp_path), tmp_path / "model-v1.5"
    recipe = ["experiment=text_pairs", f"query_encoder.name={model}", "optimizer.lr=0.01"]
    assert train(run, *text_table(tmp_path), *recipe, "data.validation_fraction=0.3") == 0
    assert "Pretrained towers" in capsys.readouterr().out
    best, start = summary(run)["best"], summary(run)["baselines"]["untrained"]["validation"]
    assert abs(best["start"] - start["retrieval"]["query_to_key"]["ndcg_at_10"]) < 1e-5

    assert main(["export", f"checkpoint={run}", "tower=key", f"output={folder}"]) == 0
    ours = load_encoder(run, tower="key")(TEXTS)
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)
    published = torch.nn.functional.normalize(text_encoder(model).eval()(TEXTS))
    assert published.shape == ours.shape
    assert not torch.allclose(published, ours, atol=1e-2)
    assert main(["export", f"checkpoint={run}", f"output={run}"]) == 1
    assert "this command's input" in capsys.readouterr().err


@pytest.mark.parametrize("apart", ["share_towers=false", "key_encoder.lr_scale=1.0"])
def test_a_separate_key_tower_starts_as_the_query_tower_does(tmp_path, apart):
    model = tiny_model("bert", tmp_path)
    recipe = ["experiment=text_pairs", f"query_encoder.name={model}", "query_encoder.max_length=7"]
    frozen = ["query_encoder.freeze=all", "optimizer.lr=0.01", apart]
    assert train(tmp_path / "run", *text_table(tmp_path), *recipe, *frozen) == 0
    query, key = (load_encoder(tmp_path / "run", tower=role) for role in ("query", "key"))
    assert (key.encoder.name, key.encoder.max_length) == (query.encoder.name, 7)
    published = torch.nn.functional.normalize(text_encoder(model).eval()(TEXTS))
    torch.testing.assert_close(query(TEXTS), published)
    assert not torch.allclose(key(TEXTS), published, atol=1e-2)
