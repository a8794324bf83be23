"""Runs on pairs through the command line."""

import signal
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.data import load_data, read_image, read_pairs
from contrastive.data.table import ROLES
from contrastive.encoders import Encoder, IdEncoder
from contrastive.evaluation.features import embed_items
from contrastive.models.tower import Tower
from contrastive.training.results.pairs import PairEvaluation
from tests.pairs.tables import (
    arguments,
    caption_table,
    log_table,
    text_table,
    train,
    vector_table,
)
from tests.runs import assert_same_state, checkpoint, curves, fault, finish, spawn, summary
from tests.tiny_models import tiny_model

MEASURES = {f"{name}_at_{k}" for name in ("hit", "recall") for k in (1, 5, 10)} | {
    "mrr",
    "ndcg_at_10",
}
HOSTILE = "<script>alert(1)</script> =1+1 "
TINY_CNN = ["encoder.channels=[4,8]", "encoder.strides=[2,2]", "data.image_size=8"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_model("bert", tmp_path_factory.mktemp("models"))


def text_tower(role, folder):
    return [f"{role}_encoder=transformers", f"{role}_encoder.name={folder}"]


def embedded(run, tower, *overrides):
    output = run.parent / f"{tower}.npz"
    assert (
        main(["embed", f"checkpoint={run}", f"tower={tower}", f"output={output}", *overrides]) == 0
    )
    return dict(np.load(output))


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommender")
    settings = [*log_table(folder), "experiment=recommender", "head=nce", "epochs=12"]
    assert train(folder / "run", *settings, "data.validation_fraction=0.1") == 0
    return folder / "run"


def test_a_recommender_beats_its_baselines_and_the_summary_has_every_measure(recommender):
    results = summary(recommender)
    baselines = results["baselines"]
    assert set(baselines) == {"untrained", "most_popular", "chance"}
    for scores in (results, *baselines.values()):
        for part in (scores, scores["validation"]):
            assert set(part["retrieval"]) == {"query_to_key", "key_to_query"}
            assert all(way.keys() >= MEASURES for way in part["retrieval"].values())
    assert results["retrieval"]["query_to_key"]["hit_at_5"] > 0.9
    assert all(b["retrieval"]["query_to_key"]["hit_at_5"] < 0.4 for b in baselines.values())
    assert results["objective"] == {
        "name": "ndcg_at_10",
        "value": results["validation"]["ndcg_at_10"],
    }
    assert any("validation/ndcg_at_10" in row for row in curves(recommender))
    assert not any("Nothing was learned" in warning for warning in results["warnings"])


def test_embed_gives_each_id_once_as_load_encoder_does(recommender, tmp_path, capsys):
    keys = embedded(recommender, "key")
    assert len(set(keys["paths"])) == len(keys["paths"]) == 40 and "007" in keys["paths"]
    with torch.no_grad():
        expected = load_encoder(recommender, tower="key")(keys["paths"].tolist())
    np.testing.assert_allclose(keys["embeddings"], expected, atol=1e-6)

    (tmp_path / "new.csv").write_text("Film\n007\n7\n")
    other = embedded(recommender, "key", f"data.root={tmp_path / 'new.csv'}")
    assert other["paths"].tolist() == ["007"] and other["embeddings"].any()
    assert "1 of 2 ids" in capsys.readouterr().out


def test_init_from_keeps_the_rows_of_known_ids_and_adds_new_ones(recommender, tmp_path):
    (tmp_path / "more.csv").write_text("user,film\nu1,007\nu1,999\nu99,007\nu99,101\n")
    data = [f"data.root={tmp_path / 'more.csv'}", "data.query=user", "data.key=film"]
    held = ["data.test_fraction=0", "data.validation_fraction=0", "optimizer.lr=0"]
    assert train(tmp_path / "run", *data, *held, f"init_from={recommender}") == 0
    before, after = (load_encoder(run, tower="key") for run in (recommender, tmp_path / "run"))
    assert torch.equal(after(["007", "300"]), before(["007", "300"]))
    assert after(["999"]).norm().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("start", "end", "verdict"),
    [
        (0.5, 0.2, "Nothing was learned"),
        (0.5, 0.5, "Nothing was learned"),
        (0.5, 0.4, "There is no clear gain"),
        (0.5, 0.501, "The gain may be luck"),
        (1.0, 1.0, "The validation pairs cannot show a gain"),
        (0.2, 0.9, None),
    ],
)
def test_the_verdict_tells_no_gain_from_an_uncertain_one(start, end, verdict):
    def scored(value):
        return {"validation": {"ndcg_at_10": value}}

    evaluation = SimpleNamespace(data=SimpleNamespace(warnings=[]), validation_size=lambda: 25)
    baselines = {"untrained": scored(start), "chance": scored(0.1), "most_popular": scored(0.1)}
    warnings = PairEvaluation.warnings(evaluation, scored(end) | {"baselines": baselines})
    assert [warning.partition(":")[0] for warning in warnings] == ([verdict] if verdict else [])


@pytest.mark.parametrize(
    ("start", "words"),
    [(0.11, "went from 0.110 to 0.120"), (0, "is 0.120 against 0.100 by chance")],
)
def test_the_verdict_does_not_give_chance_as_the_start(start, words):
    values = {"untrained": start, "chance": 0.1}
    baselines = {name: {"validation": {"ndcg_at_10": value}} for name, value in values.items()}
    results = {"validation": {"ndcg_at_10": 0.12}, "baselines": baselines}
    evaluation = SimpleNamespace(data=SimpleNamespace(warnings=[]), validation_size=lambda: 25)
    assert words in next(PairEvaluation.warnings(evaluation, results))


def test_label_free_measures_encode_a_repeated_item_once(tmp_path):
    rows = [(f"u{n // 4}", f"f{n % 5}") for n in range(20)]
    (log := tmp_path / "log.csv").write_text("user,film\n" + "\n".join(map(",".join, rows)))
    table = read_pairs(log, "user", "film", query_kind="id", key_kind="id")
    data = load_data(table, test_fraction=0, validation_fraction=0)
    towers = [Tower(IdEncoder(data.training_items(role)), torch.nn.Identity()) for role in ROLES]
    users, films = (tower(ids) for tower, ids in zip(towers, zip(*rows, strict=True), strict=True))
    with mock.patch("contrastive.training.results.pairs.embed_items", wraps=embed_items) as spy:
        measures = PairEvaluation(towers, data).label_free()
    assert [len(call.args[2]) for call in spy.call_args_list] == [5, 5]
    assert measures["alignment"] == pytest.approx((users - films).square().sum(1).mean().item())


def test_a_run_that_learns_nothing_is_told_so(tmp_path):
    assert train(tmp_path / "run", *vector_table(tmp_path), "optimizer.lr=1e-12") == 0
    assert any("Nothing was learned" in w for w in summary(tmp_path / "run")["warnings"])


def test_two_columns_of_texts_share_a_tower_unless_told_not_to(tmp_path, bert):
    settings = [*text_table(tmp_path), *text_tower("query", bert), "micro_batch_size=8"]
    for name, more in (("one", []), ("two", ["share_towers=false"])):
        assert train(tmp_path / name, *settings, *more, "epochs=1") == 0
        keys = checkpoint(tmp_path / name)["state_dict"]
        assert any(key.startswith("learner.key_network.") for key in keys) == (name == "two")
    texts = embedded(tmp_path / "one", "query")
    assert texts["paths"][0] == "red cat sits" and texts["embeddings"].shape == (36, 16)


def test_images_and_captions_with_frozen_towers(tmp_path, bert, monkeypatch):
    seen, features = [], Encoder.features
    monkeypatch.setattr(
        Encoder, "features", lambda self, x: seen.append(len(x)) or features(self, x)
    )
    run, data = tmp_path / "run", caption_table(tmp_path, HOSTILE)
    frozen = ["query_encoder.freeze=all", "key_encoder.freeze=all", "data.test_fraction=0.2"]
    more = ["epochs=12", "optimizer.lr=0.02", "projector.standardize=true", "monitor.pictures=true"]
    assert train(run, *data, *TINY_CNN, *text_tower("key", bert), *frozen, *more) == 0
    assert sum(seen) == 2 + 30  # two blanks that measure the width, and each image once
    assert summary(run)["retrieval"]["query_to_key"]["hit_at_1"] == 1

    report = (run / "report.html").read_text()
    assert "Queries and their top results" in report and "data:image/jpeg" in report
    assert "<script>alert" not in report and "&lt;script&gt;alert(1)" in report
    assert "alert(1)" not in (run / "summary.json").read_text()  # which goes to the dashboard

    images = embedded(run, "query")
    with torch.no_grad():
        expected = load_encoder(run, tower="query")(
            [read_image(tmp_path / p) for p in images["paths"]]
        )
    np.testing.assert_allclose(images["embeddings"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "parts",
    [
        ["noise=bank", "noise.size=8", "head=nce", "augment=mild", "key_encoder.freeze=all"],
        ["method=moco", "noise.size=16", "head=sigmoid", "projector.hidden=[8]"],
    ],
    ids=["bank", "momentum"],
)
def test_a_stopped_run_resumes_exactly(tmp_path, bert, parts):
    settings = [*caption_table(tmp_path), *TINY_CNN, *text_tower("key", bert), *parts]
    settings += ["evaluation.baselines=false", "trainer.log_every_n_steps=1"]
    assert train(tmp_path / "whole", *settings) == 0
    assert train(tmp_path / "parts", *settings, "trainer.max_steps=2") == 0
    assert train(tmp_path / "parts", *settings, "resume=true") == 0
    assert_same_state(tmp_path / "whole", tmp_path / "parts")
    assert summary(tmp_path / "whole")["retrieval"] == summary(tmp_path / "parts")["retrieval"]


def test_a_killed_run_resumes_exactly_and_not_on_other_data(tmp_path, capsys):
    settings = [*log_table(tmp_path), "noise=queue", "noise.size=32", "head=nce"]
    settings += ["checkpoint_minutes=0", "trainer.log_every_n_steps=1"]
    kill = fault("Signal", 14, number=int(signal.SIGKILL))
    process = spawn(*arguments(tmp_path / "killed", *settings, kill))
    assert train(tmp_path / "whole", *settings) == 0
    assert finish(process)[0] == -signal.SIGKILL
    assert 0 < checkpoint(tmp_path / "killed")["global_step"] < 14

    assert train(tmp_path / "killed", *settings, "resume=true") == 0
    assert_same_state(tmp_path / "whole", tmp_path / "killed")
    assert curves(tmp_path / "whole") == curves(tmp_path / "killed")

    log = tmp_path / "log.jsonl"
    log.write_text(log.read_text().replace("u23", "u32"))
    assert train(tmp_path / "killed", *settings, "resume=true", "epochs=3") == 1
    assert "the data has changed" in "".join(capsys.readouterr())


def test_two_processes_train_and_rank_as_one_does(tmp_path):
    settings = [*vector_table(tmp_path), "noise=queue", "noise.size=32", "epochs=1"]
    process = spawn(*arguments(tmp_path / "two", *settings, "trainer.devices=2", "batch_size=8"))
    assert train(tmp_path / "one", *settings) == 0
    status, output = finish(process)
    assert status == 0, output
    one, two = (checkpoint(tmp_path / name)["state_dict"] for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-4)
    one, two = (summary(tmp_path / name)["retrieval"]["key_to_query"] for name in ("one", "two"))
    assert two == pytest.approx(one)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.key=null"], "data.key is not set. Set data.key to one of the columns"),
        (["data.key_kind=words"], "data.key_kind is 'words'. Use auto, "),
        (["key_encoder=mlp"], "the key column holds ids"),
        (["method=nnclr"], "pairs views of one item"),
        (["key_encoder=ids", "key_encoder.width=8", "projector.hidden=null"], "one shared space"),
        (["share_towers=true", "key_encoder.freeze=all"], "one encoder for both columns"),
        (["query_encoder.freeze=all", "key_encoder.freeze=all", "projector.hidden=null"], "frozen"),
        (["objective=linear_top1"], "ndcg_at_10"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(tmp_path, capsys, overrides, message):
    assert train(tmp_path / "run", *log_table(tmp_path), *overrides) == 1
    assert message in " ".join("".join(capsys.readouterr()).split())


def test_probe_asks_which_of_two_towers(recommender, tmp_path, capsys):
    assert (
        main(["probe", f"checkpoint={recommender}", "logger=none", f"run_dir={tmp_path / 'p'}"])
        == 1
    )
    assert "tower=query or tower=key" in "".join(capsys.readouterr())


@pytest.mark.parametrize("words", ["probe checkpoint={}", "train init_from={}"])
def test_towers_of_ids_are_refused_for_images(recommender, tmp_path, capsys, words):
    command, saved = words.split()
    assert main([command, saved.format(recommender), "data=digits", f"run_dir={tmp_path}"]) == 1
    assert "has no tower that reads images" in capsys.readouterr().err


def test_columns_without_data_pairs_are_told_what_they_need(capsys):
    assert main(["train", "data=csv", "data.query=image", "data.key=caption"]) == 1
    assert "Use it with data=pairs" in capsys.readouterr().err


def test_search_does_not_call_an_exported_key_tower_the_query_tower(recommender, tmp_path, capsys):
    embedded(recommender, "key")
    export = tmp_path / "films.safetensors"
    assert main(["export", f"checkpoint={recommender}", "tower=key", f"output={export}"]) == 0
    files = [f"input={recommender.parent / 'key.npz'}", f"output={tmp_path / 'hits.csv'}"]
    assert main(["search", f"checkpoint={export}", "query=007", *files]) == 0
    assert "Queries: 1 (id).\n" in capsys.readouterr().out
