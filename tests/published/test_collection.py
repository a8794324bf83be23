"""Evaluating, training, mining and embedding all speak of one collection."""

import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from contrastive import PairDataModule
from contrastive.evaluation.bm25 import bm25
from contrastive.evaluation.pair_ranking import Ranking
from tests.pairs.tables import caption_table, log_table, text_table
from tests.published.commands import beir_folder, read_lines, refusal, run, write_lines
from tests.runs import summary
from tests.tiny_models import IDS, TEXT, WORDS, edit_json

BEIR = ["data=beir", "data.root=beir"]


def loaded(*arguments, **options):
    (module := PairDataModule(*arguments, **options)).load()
    return module.data


def ranked(data, split):
    """Each query's candidates and grades, by their texts."""
    ranking = Ranking.of(data.splits, split, "query_to_key")
    queries, keys = (column.names for column in data.train.columns)
    names = [keys[number] for number in ranking.candidates]
    gains = [1] * len(ranking.relevant) if ranking.gains is None else ranking.gains.tolist()
    named = lambda pairs: [(queries[ranking.anchors[q]], names[k]) for q, k in pairs]  # noqa: E731
    relevant = dict(zip(named(ranking.relevant), gains, strict=True))
    return sorted(names), relevant, sorted(named(ranking.excluded))


def embedded(*overrides):
    run("embed", *overrides)
    saved = np.load("features.npz")
    return dict(zip(saved["ids"].tolist(), saved["paths"].tolist(), strict=True))


def test_the_guides_loop_keeps_a_beir_collection(bert):
    queries, documents, _ = beir_folder("beir")
    run("train", f"model={bert}", *BEIR, "epochs=1", "run_dir=first")
    run("mine", "checkpoint=first", "negatives=2", "margin=0", "output=mined")
    shutil.move("beir", "elsewhere")
    again = ["experiment=text_pairs", "init_from=first", "data.root=mined"]
    run("train", *again, "run_dir=second")
    first, second = summary(Path("first")), summary(Path("second"))
    assert second["choices"]["head"] == "infonce" and second["test_pairs"] == first["test_pairs"]
    for way, scores in first["retrieval"].items():
        assert second["baselines"]["untrained"]["retrieval"][way] == pytest.approx(scores)
        before, after = (one["baselines"]["bm25"]["retrieval"][way] for one in (first, second))
        assert after == pytest.approx(before)

    whole = {name: text.strip() for name, text in documents.items()}
    assert embedded("checkpoint=second", "tower=key") == whole
    assert embedded("checkpoint=first", "data.root=elsewhere") == whole
    assert embedded("checkpoint=second", "tower=query") == queries


@pytest.mark.parametrize("output", ["mined", "mined.jsonl"])
def test_a_mined_table_keeps_its_corpus_grades_and_splits(bert, output):
    rows = [
        f"{a} {b};the {b} {c};{grade};ignored\n"
        for a in WORDS[:10]
        for b in WORDS[10:]
        for c, grade in ((a, "4,5"), ("mat", "0,5"))
    ]
    Path("t.csv").write_text("q;a;stars;split\n" + "".join(rows))
    write_lines("all.jsonl", [{"id": f"d{n}", "a": f"far {word}"} for n, word in enumerate(WORDS)])
    options = {"columns": {"score": "stars", "split": "none"}, "min_score": 4, "subset": 0.5}
    data = ["data=pairs", "data.root=t.csv", "data.query=q", "data.key=a", "data.corpus=all.jsonl"]
    data += ["data.columns.score=stars", "data.columns.split=none", "data.min_score=4"]
    run("mine", f"model={bert}", *data, "data.subset=0.5", f"output={output}")
    source, mined = loaded("t.csv", "q", "a", corpus="all.jsonl", **options), loaded(output)
    for split in ("train", "validation", "test"):
        assert ranked(mined, split) == ranked(source, split)
    assert mined.table.negatives.shape[1] > 0

    items = embedded(f"model={bert}", *data)
    assert items["d1"] == "far red" and len(items) == len(WORDS) + 55
    assert embedded(f"model={bert}", "data=pairs", f"data.root={output}") == items
    run("mine", f"model={bert}", "data=pairs", f"data.root={output}", "output=twice")
    assert ranked(loaded("twice"), "test") == ranked(source, "test")


def test_mined_pictures_and_lists_of_captions_are_found_again(bert, tmp_path):
    caption_table(tmp_path)
    rows = [
        {"image": f"{n}.png", "texts": [f"{WORDS[n % 15]} {w}" for w in WORDS[:2]]}
        for n in range(30)
    ]
    write_lines("lists.jsonl", rows)
    data = ["data=pairs", "data.root=lists.jsonl", "data.query=image", "data.key=texts"]
    towers = ["key_encoder=transformers", f"key_encoder.name={bert}", "data.image_size=16"]
    run("train", *data, *towers, "trainer.max_steps=1", "evaluation.baselines=false", "run_dir=run")
    run("mine", "checkpoint=run", "output=deep/mined")
    source = loaded("lists.jsonl", "image", "texts", image_size=16)
    mined = loaded("deep/mined", image_size=16)
    assert len(mined.table) == 60 and ranked(mined, "test") == ranked(source, "test")


def test_a_document_with_the_querys_id_is_no_candidate_and_no_negative(bert):
    queries, _, _ = beir_folder("beir")
    copies = [{"_id": name, "title": "far", "text": text} for name, text in queries.items()]
    write_lines("beir/corpus.jsonl", read_lines("beir/corpus.jsonl") + copies)
    with Path("beir/qrels/test.tsv").open("a") as file:
        file.write("q23\tq23\t1\n")  # unless it is judged relevant
    run("mine", f"model={bert}", *BEIR, "negatives=99", "margin=null", "output=mined")
    expected = sorted((queries[f"q{n}"], f"far {queries[f'q{n}']}") for n in range(16, 23))
    assert ranked(loaded("beir"), "test")[2] == ranked(loaded("mined"), "test")[2] == expected
    for row in read_lines("mined/train.jsonl"):
        others = {f"far {text}" for text in queries.values() if text != row["query"]}
        assert f"far {row['query']}" not in row["negatives"]
        assert others <= set(row["negatives"]) or not row["score"]


@pytest.mark.parametrize(("copied", "excluded"), [(1, 0), (8, 8)])
def test_a_querys_text_is_a_candidate_unless_the_corpus_holds_most_queries(copied, excluded):
    queries, _, _ = beir_folder("beir", ["test"])
    copies = [{"_id": f"d{n}", "title": "", "text": queries[f"q{n}"]} for n in range(copied)]
    write_lines("beir/corpus.jsonl", read_lines("beir/corpus.jsonl") + copies)
    data = loaded("beir", "query", "document", trains=False)
    assert len(Ranking.of(data.splits, "test", "query_to_key", shared=True).excluded) == excluded


def test_a_users_low_ratings_are_seen_but_no_negatives(tmp_path):
    log_table(tmp_path)
    rows = [row | {"stars": 1 + n % 5} for n, row in enumerate(read_lines("log.jsonl"))]
    write_lines("log.jsonl", rows)
    scored = {"columns": {"score": "stars"}, "min_score": 4}
    data = loaded("log.jsonl", "user", "film", **scored)
    assert data.train.negatives is None
    candidates, relevant, excluded = ranked(data, "test")
    earlier = {(rows[n]["user"], rows[n]["film"]) for n in data.chosen.train}
    users = {user for user, _ in relevant}
    assert {pair for pair in earlier if pair[0] in users and pair[1] in candidates} <= {*excluded}
    asked = loaded("log.jsonl", "user", "film", below_min_score="negatives", **scored)
    assert asked.train.negatives.shape[1] > 0


@pytest.mark.parametrize("labels", [["score"], ["contradiction", "entailment", "neutral"]])
def test_a_cross_encoder_is_no_model(bert, tmp_path, capsys, labels):
    folder = shutil.copytree(bert, "cross")
    config = transformers.BertConfig(**TEXT, **IDS, id2label=dict(enumerate(labels)))
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    data = ["model=cross", "data=pairs", *text_table(tmp_path)]
    for command in ("evaluate", "train", "mine", "embed"):
        assert "teacher=cross" in refusal(capsys, command, *data)
    run("embed", *data, "encoder.pooling=mean")
    edit_json(Path("cross/config.json"), id2label={str(n): f"topic {n}" for n in range(3)})
    run("embed", *data)


def test_bm25_follows_its_formula():
    documents = ["red cat sits", "The cat, the CAT and a dog", "far far away", "", "東京は晴れ"]
    words = [
        ["red", "cat", "sits"],
        ["cat", "cat", "dog"],
        ["far", "far", "away"],
        [],
        [*"東京は晴れ"],
    ]
    queries = {"Cat dog dog": ["cat", "dog", "dog"], "the unknown": [], "東京": [*"東京"]}
    mean, counts = sum(map(len, words)) / 5, Counter(w for text in words for w in set(text))

    def term(word, text):
        idf = math.log(1 + (5 - counts[word] + 0.5) / (counts[word] + 0.5))
        return idf * text.count(word) / (text.count(word) + 1.5 * (0.25 + 0.75 * len(text) / mean))

    expected = [[sum(term(w, text) for w in query) for text in words] for query in queries.values()]
    torch.testing.assert_close(bm25(documents)([*queries]).float(), torch.tensor(expected))
    assert not bm25(["a", "?"])(["a cat"]).any()
