"""Prompts, widths and LoRA, from training to search and export."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from torch.nn.functional import normalize
from torch.testing import assert_close

from contrastive import ContrastiveModule, InfoNCE, load_encoder
from contrastive.cli.main import main
from contrastive.encoders import text_encoder
from contrastive.errors import UserError
from tests.pairs.tables import text_table
from tests.published.commands import run
from tests.runs import summary

TEXTS, RUN = ["red cat sits", "the bird flies far blue"], Path("run")
PROMPTS = ["prompts.query=far away ", "prompts.key=mat "]


def peer(folder):
    return SentenceTransformer(str(folder), device="cpu")


def top_hit():
    with Path("hits.csv").open() as file:
        return list(csv.reader(file))[1]


def test_the_loss_sees_each_sides_prompt(bert):
    encoder = text_encoder(bert, dropout=0)
    expected = InfoNCE(0.1).paired(*(encoder([p + t for t in TEXTS]) for p in ("far ", "mat ")))
    encoder.set_prompts(query="far ", key="mat ")
    module, generator = ContrastiveModule(encoder, key_encoder=encoder), torch.Generator()
    batch = module.task.as_batch((TEXTS, TEXTS), 0, training=True)
    assert_close(module.learner.validation_loss(batch, generator), expected)


def test_prompts_widths_and_lora_last_from_training_to_export(bert, tmp_path, capsys):
    data = ["data=pairs", *text_table(tmp_path), "data.validation_fraction=0.2"]
    settings = [*PROMPTS, "widths=[16,8]", "query_encoder.lora=2", "optimizer.lr=0.02", "epochs=2"]
    run("train", f"model={bert}", *data, *settings, f"run_dir={RUN}")
    assert main(["resume", str(RUN), "epochs=3"]) == 0
    assert main([*shlex.split(summary(RUN)["command"])[1:], "--cfg", "job"]) == 0
    widths, whole = summary(RUN)["widths"], summary(RUN)["retrieval"]
    assert widths["16"]["retrieval"] == whole and widths["8"]["retrieval"].keys() == whole.keys()
    run("evaluate", f"model={bert}", *data, *PROMPTS, "run_dir=start")
    assert (
        summary(Path("start"))["retrieval"] == summary(RUN)["baselines"]["untrained"]["retrieval"]
    )

    with pytest.raises(UserError, match="prompt for each side"):
        load_encoder(RUN)
    query, key = (load_encoder(RUN, tower=side) for side in ("query", "key"))
    run("export", f"checkpoint={RUN}", "output=exported")
    exported, options = peer("exported"), {"convert_to_tensor": True}
    assert_close(exported.encode_query(TEXTS, **options), query(TEXTS))
    assert exported.default_prompt_name is None
    assert_close(exported.encode_document(TEXTS, **options), key(TEXTS))
    assert not torch.allclose(query(TEXTS), key(TEXTS), atol=1e-2)
    start = normalize(peer(bert).encode(TEXTS, prompt="mat ", **options))
    assert not torch.allclose(key(TEXTS), start, atol=1e-3)

    run("embed", f"checkpoint={RUN}", "tower=key", "width=8")
    saved = np.load("features.npz")
    keys = normalize(key(saved["paths"].tolist())[:, :8])
    assert_close(torch.from_numpy(saved["embeddings"]), keys)
    capsys.readouterr()
    run("search", "input=features.npz", f"checkpoint={RUN}", f"query={TEXTS[0]}")
    assert "Warning" not in capsys.readouterr().out
    best = (keys @ normalize(query(TEXTS[:1])[:, :8]).T).max().item()
    assert float(top_hit()[-1]) == pytest.approx(best, abs=1e-4)

    run("train", *data, f"init_from={RUN}", "epochs=1", "run_dir=again")
    towers = torch.load("again/checkpoints/last.ckpt")["towers"]
    assert towers["query"]["prefix"] == towers["key"]["prefix"]
    assert load_encoder("again", tower="key").encoder.prompt == "mat "


def test_a_models_own_prompts_are_used_without_a_run(bert, tmp_path, capsys):
    run("export", f"model={bert}", *PROMPTS, "output=own")
    prompts = json.loads(Path("own/config_sentence_transformers.json").read_text())["prompts"]
    assert prompts == {"query": "far away ", "document": "mat "}
    run("embed", "model=own", "data=pairs", *text_table(tmp_path))
    saved, theirs = np.load("features.npz"), peer("own")
    keys = theirs.encode_document(saved["paths"].tolist())
    assert_close(saved["embeddings"], keys)
    capsys.readouterr()
    run("search", "input=features.npz", "model=own", f"query={TEXTS[0]}")
    assert "Warning" not in capsys.readouterr().out
    best = (keys @ theirs.encode_query(TEXTS[0])).max()
    assert float(top_hit()[-1]) == pytest.approx(best, abs=1e-4)
