"""Mining, against a plain loop, and as a command."""

from pathlib import Path

import pytest
import torch

from contrastive.evaluation import mining
from tests.pairs.tables import text_table
from tests.published.commands import beir_folder, read_lines, refusal, run, write_lines
from tests.runs import summary


@pytest.mark.parametrize("margin", [None, 0, 0.3])
def test_the_hardest_keys_below_the_margin_are_found(margin, monkeypatch):
    monkeypatch.setattr(mining, "SCORES_AT_ONCE", 100)
    queries, keys = torch.randn(9, 4), torch.randn(30, 4)
    pairs, known = (torch.stack([torch.randint(n, (25,)) for n in (9, 30)], 1) for _ in range(2))
    found = mining.mine_negatives(queries, keys, pairs, 6, margin, known)
    links = pairs.tolist() + known.tolist()
    for (query, positive), own in zip(pairs.tolist(), found.tolist(), strict=True):
        s = torch.cosine_similarity(queries[query], keys).tolist()
        free = [key for key in range(30) if [query, key] not in links]
        free = [key for key in free if margin is None or s[key] < s[positive] - margin]
        assert own == [*sorted(free, key=lambda key: -s[key]), *[-1] * 6][:6]


def test_only_training_rows_are_written_and_no_positive_is_a_negative(bert, tmp_path, capsys):
    text_table(tmp_path)
    rows = [{"q": r["q"], "a": r["a"], "n": n} for n, r in enumerate(read_lines("texts.jsonl"))]
    rows = [row | {"split": "test" if row["n"] > 29 else "train"} for row in rows]
    twin = rows[0]["a"].replace(" ", "  ")  # which has the same tokens
    rows += [rows[0] | {"a": rows[1]["a"]}, rows[2] | {"a": twin}, rows[3] | {"a": rows[0]["q"]}]
    write_lines("faq.jsonl", rows)
    data = ["data=pairs", "data.root=faq.jsonl", "data.query=q", "data.key=a"]
    command = [f"model={bert}", *data, "data.validation_fraction=0", "negatives=99", "margin=null"]
    for _ in range(2):  # its own output is replaced
        run("mine", *command)
    mined = read_lines("mined.jsonl")
    assert [row["n"] for row in mined] == [*range(30), 0, 2, 3]
    assert set(mined[0]["negatives"]) == {row["a"] for row in rows[2:30]}
    assert list(mined[0]) == ["q", "a", "n", "split", "negatives"]
    write_lines("mined.jsonl", mined[1:])
    assert "has changed since" in refusal(capsys, "mine", *command)
    assert "negatives must be" in refusal(capsys, "mine", *command, "negatives=0")


def test_a_mined_folder_trains_and_is_tested_on_the_same_pairs(bert):
    queries, documents, qrels = beir_folder("beir")
    run("train", f"model={bert}", "data=beir", "data.root=beir", "epochs=1", "run_dir=first")
    run("mine", "checkpoint=first", "negatives=2", "margin=0", "output=mined")
    right = {
        (queries[query], documents[name].strip())
        for query, own in qrels["train"].items()
        for name, score in own.items()
        if score
    }
    mined = {(r["query"], text) for r in read_lines("mined/train.jsonl") for text in r["negatives"]}
    assert mined and not mined & right
    data = ["data.root=mined", "data.query=query", "data.key=document", "data.corpus=beir"]
    data += ["data.negatives=negatives", "data.columns.score=score", "data.min_score=1"]
    run("train", "data=pairs", *data, "init_from=first", "epochs=1", "run_dir=second")
    start = summary(Path("second"))["baselines"]["untrained"]["retrieval"]["query_to_key"]
    assert start == pytest.approx(summary(Path("first"))["retrieval"]["query_to_key"])
