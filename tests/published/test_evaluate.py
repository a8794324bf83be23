"""`contrastive evaluate`, against trec_eval, SciPy and sentence-transformers."""

import itertools
from pathlib import Path
from statistics import fmean

import pytest
import pytrec_eval
import torch
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer

from contrastive.evaluation.retrieval import baseline_metrics
from tests.pairs.tables import text_table
from tests.published.commands import beir_folder, read_lines, refusal, run, write_lines
from tests.runs import summary

OUT = Path("out")
TREC = {"ndcg_at_10": "ndcg_cut_10", "map": "map", "recall_at_5": "recall_5", "mrr": "recip_rank"}
TREC["recall_at_100"] = "recall_100"


def encode(model, texts, **options):
    peer = SentenceTransformer(str(model), device="cpu")
    return peer.encode(list(texts), convert_to_tensor=True, normalize_embeddings=True, **options)


@pytest.mark.parametrize("splits", [("test",), ("train", "dev", "test")])
def test_a_beir_folder_scores_as_in_trec_eval(bert, splits):
    queries, documents, qrels = beir_folder("beir", splits)
    prompts = ['prompts.query="far away "', "prompts.key=the "]
    run("evaluate", f"model={bert}", *prompts, "data=beir", "data.root=beir", f"run_dir={OUT}")
    cosines = encode(bert, queries.values(), prompt="far away ").double()
    cosines = cosines @ encode(bert, documents.values(), prompt="the ").double().T
    ranked = {
        query: dict(zip(documents, row.tolist(), strict=True))
        for query, row in zip(queries, cosines, strict=True)
    }
    theirs = pytrec_eval.RelevanceEvaluator(qrels["test"], set(TREC.values())).evaluate(ranked)
    ours = summary(OUT)["retrieval"]["query_to_key"]
    for name, their_name in TREC.items():
        assert ours[name] == pytest.approx(fmean(own[their_name] for own in theirs.values()))
    assert set(summary(OUT)["baselines"]) == {"untrained", "bm25"}
    assert "The model" in (OUT / "report.html").read_text()


def test_graded_ties_count_at_their_mean_over_all_orders():
    gains = [3.0, 1.0, 0, 2.0]
    dcg = lambda order: sum(g / torch.tensor(n + 2.0).log2() for n, g in enumerate(order))  # noqa: E731
    expected = fmean(dcg([*order, 2.0]) for order in itertools.permutations(gains[:3]))
    relevant = torch.tensor([[0, 0], [0, 1], [0, 3], [0, -1], [0, 0]])  # a miss, and a repeat
    graded = torch.tensor([1.0, 1, 2, 5, 3])
    found = baseline_metrics(torch.tensor([1, 1, 1, 0]), relevant, gains=graded)
    assert found["ndcg_at_10"] == pytest.approx(expected / dcg([5, 3, 2, 1]))


def test_a_corpus_adds_candidates(bert, tmp_path):
    data = ["data=pairs", *text_table(tmp_path)[:3], "all_rows=true", f"run_dir={OUT}"]
    rows = read_lines("texts.jsonl")
    more = [f"{row['q']} mat" for row in rows] + [rows[0]["a"]]
    write_lines("more.jsonl", [{"a": text} for text in more])
    run("evaluate", f"model={bert}", *data, "data.corpus=more.jsonl")
    keys = [row["a"] for row in rows] + more[:-1]
    cosines = encode(bert, [row["q"] for row in rows]) @ encode(bert, keys).T
    ranks = (cosines >= cosines.diag()[:, None]).sum(1)
    assert summary(OUT)["retrieval"]["query_to_key"]["mrr"] == pytest.approx((1 / ranks).mean())


def test_scored_pairs_have_spearman_and_cosent_raises_it(bert, tmp_path):
    text_table(tmp_path)
    rows = [
        row | {"s": 4 - n // 12 * 2} for n, row in enumerate(read_lines("texts.jsonl"))
    ]  # by colour
    write_lines("scored.jsonl", rows)
    data = ["data=pairs", "data.root=scored.jsonl", "data.query=q", "data.key=a"]
    data += ["data.columns.score=s"]
    run("evaluate", f"model={bert}", *data, "data.min_score=3", "all_rows=true", f"run_dir={OUT}")
    cosines = (encode(bert, (r["q"] for r in rows)) * encode(bert, (r["a"] for r in rows))).sum(1)
    start = summary(OUT)["retrieval"]["query_to_key"]["spearman"]
    assert start == pytest.approx(spearmanr(cosines, [row["s"] for row in rows]).statistic)

    tuning = ["epochs=12", "optimizer.lr=0.1", "query_encoder.dropout=0"]
    run("train", f"model={bert}", *data, *tuning, "data.validation_fraction=0.2", "run_dir=run")
    trained = summary(Path("run"))
    assert (trained["choices"]["head"], trained["objective"]["name"]) == ("cosent", "spearman")
    run("evaluate", "checkpoint=run", "all_rows=true", f"run_dir={OUT}")
    assert summary(OUT)["retrieval"]["query_to_key"]["spearman"] > max(0.6, start + 0.1)


def test_on_labels_it_is_a_probe(bert, tmp_path):
    text_table(tmp_path)
    write_lines("t.jsonl", [r | {"label": r["q"].split()[0]} for r in read_lines("texts.jsonl")])
    data = ["data=table", "data.root=t.jsonl", "data.input=q"]
    run("evaluate", f"model={bert}", *data, f"run_dir={OUT}")
    assert summary(OUT)["kind"] == "probe" and summary(OUT)["linear_top1"] > 0.5


def test_mistakes_are_named(bert, tmp_path, capsys):
    beir_folder("beir", ["test"])
    pairs = [f"model={bert}", "data=pairs", *text_table(tmp_path)]
    beir = [f"model={bert}", "data=beir", "data.root=beir"]
    Path("blank.csv").write_text("id,a\n1,\n")
    for command, overrides, message in [
        ("evaluate", pairs[1:], "model=NAME"),
        ("train", [*pairs, "init_from=run"], "both name a start"),
        ("evaluate", [*pairs, "data.min_score=1"], "needs scores"),
        ("evaluate", [*pairs, "data.corpus=beir/queries.jsonl"], "needs a column 'a'"),
        ("evaluate", [*pairs, "data.corpus=blank.csv"], "has nothing under 'a'"),
        ("evaluate", [*pairs, "widths=[17]"], "embedding's 16"),
        ("evaluate", [*pairs, "data.key_kind=id"], "does not read the ids"),
        ("train", [*pairs, "head=cosent"], "different scores"),
        ("train", beir, "0 usable training pairs"),
    ]:
        assert message in refusal(capsys, command, *overrides, f"run_dir={OUT}")
    with Path("beir/qrels/test.tsv").open("a") as file:
        file.write("q0\t7\t1\n")  # which is not the document 007
    run("evaluate", *beir, f"run_dir={OUT}")
    assert "Skipped 1 judgements" in summary(OUT)["warnings"][0]
    Path("beir/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq0\t7.0\t1\n")
    assert "('q0', '7.0')" in refusal(capsys, "evaluate", *beir, "run_dir=other")
