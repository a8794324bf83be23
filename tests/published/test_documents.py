"""Folders of documents, long texts, and files of queries."""

import csv
import random
import re
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import pytrec_eval
import torch
from PIL import Image
from torch.nn.functional import normalize

from contrastive.data import Folder, TableItems, load_data
from contrastive.data.sources.folder import kind_of_folder
from contrastive.encoders import text_encoder
from contrastive.errors import UserError
from contrastive.modalities.text.passages import Cutter
from contrastive.search import read_embeddings
from tests.published.commands import beir_folder, read_lines, refusal, run, write_lines
from tests.runs import summary
from tests.tiny_models import WORDS


def words(draw, count):
    return " ".join(draw.choices(WORDS, k=count))


def document(seed):
    """With the tiny model's 22 tokens, each of its three paragraphs is a passage."""
    draw = random.Random(seed)
    return "\n\n".join(f"{words(draw, 7)}\n{words(draw, 7)}" for _ in range(3)) + "\n"


def write_documents(count, folders=("",)):
    for number in range(count):
        file = Path(
            "docs", folders[number % len(folders)], f"{number}.{'md' if number % 2 else 'txt'}"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(document(number))


def hits(*overrides):
    run("search", "input=features.npz", "top=1", *overrides)
    with Path("hits.csv").open() as file:
        return {row["query"]: row["match"] for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b\n\nc d\n \n\ne f g\n", ["a b\n\nc d", "e f g"]),
        ("a b\n\n# c\n\nd e f", ["a b", "# c\n\nd e f"]),
        ("a b c\n## d\ne", ["a b c", "## d\ne"]),
        ("a b. c\nd e f g", ["a b.", "c\nd e f g"]),
        ("  a b c d e f g", ["a b c d e", "f g"]),
        (" \n", []),
    ],
)
def test_passages_end_at_paragraphs_or_else_sentences_or_words(text, expected):
    assert [text[start:end] for start, end in Cutter(None, 5).spans(text)] == expected


def test_every_character_is_read_once_and_no_passage_is_cut(bert):
    draw, encoder = random.Random(0), text_encoder(bert)
    encoder.set_prompts(key="far away ")
    marks = [" ", " ", " ", ". ", "\n", "\n\n", "\n# ", ",", "。", " " * 200]
    for most in (None, 5, 12):
        text = "".join(draw.choice(WORDS) + draw.choice(marks) for _ in range(400)) + "a," * 40
        passages = [text[start:end] for start, end in Cutter(encoder, most).spans(text)]
        assert "".join("".join(passages).split()) == "".join(text.split())
        reader = encoder.for_side("key")
        assert reader.prepare(passages).shape[1] == (most or 24) and not reader.notices(passages)
    with pytest.raises(UserError, match="from 5 to its max_length, 24"):
        Cutter(encoder, 25)


def test_a_folder_is_embedded_and_searched_by_file_and_line(bert, capsys):
    write_documents(4, ["", "deep"])
    Path("docs/2.txt").write_bytes(b"\xef\xbb\xbf" + document(2).replace("\n", "\r\n").encode())
    Path("docs/empty.md").write_text("\n")
    Path("docs/latin.txt").write_bytes("red cat sits \xe9".encode("cp1252"))
    run("embed", f"model={bert}", "data=folder", "data.root=docs")
    said, saved = capsys.readouterr().out, np.load("features.npz")
    assert "1 empty documents" in said and "latin.txt" in said
    files = {0: "0.txt", 2: "2.txt", 1: "deep/1.md", 3: "deep/3.md"}
    assert saved["paths"].tolist() == [f"{f}:{line}" for f in files.values() for line in (1, 4, 7)]
    passages = [part.strip() for seed in files for part in document(seed).split("\n\n")]
    with torch.no_grad():
        expected = text_encoder(bert).eval()(passages)
    torch.testing.assert_close(torch.from_numpy(saved["embeddings"]), expected)

    query = " ".join(passages[8].split())
    assert hits(f"model={bert}", f"query={query}") == {query: "deep/1.md:7"}
    assert passages[8] in Path("hits.html").read_text()
    Path("docs/0.txt").write_text(document(9))  # which is no sign of another encoder
    collection = read_embeddings("features.npz")
    assert [collection.text(row) for row in (0, 4)] == [None, passages[4]]
    assert hits(f"model={bert}", "query=docs/deep")["3.md:4"] == "deep/3.md:4"
    run("embed", f"model={bert}", "data=folder", "data.root=docs", "data.encoding=cp1252")
    assert "latin.txt:1" in np.load("features.npz")["paths"]


def test_captions_and_notes_do_not_make_a_folder_one_of_documents():
    write_documents(6)
    Image.new("RGB", (4, 4)).save("docs/figure.png")
    assert kind_of_folder("docs").name == "text"
    for number in range(5):
        Image.new("RGB", (4, 4)).save(f"docs/{number}.png")
    assert kind_of_folder("docs").name == "image"


def test_the_passages_of_a_document_stay_in_one_split(bert):
    write_documents(40, ["x", "y"])
    write_lines("t.jsonl", [{"text": document(n), "label": n % 2} for n in range(40)])
    for source in (Folder("docs"), TableItems("t.jsonl", "text")):
        data = load_data(source, encoders=[text_encoder(bert)], passage="auto", test_fraction=0.3)
        names = [
            {data.table.name(row).partition(":")[0] for row in split.rows.tolist()}
            for split in (data.fit, data.validation, data.test)
        ]
        assert len(data.table) == 120 and all(names) and sum(map(len, names)) == 40


def test_a_run_on_documents_resumes_and_labels_passages(bert):
    write_documents(12, ["x", "y"])
    data = ["data=folder", "data.root=docs"]
    run(
        "train",
        *data,
        "encoder=static",
        f"encoder.name={bert}",
        "data.passage=14",
        "epochs=1",
        "run_dir=run",
    )
    run(
        "train",
        *data,
        "encoder=static",
        f"encoder.name={bert}",
        "data.passage=14",
        "epochs=2",
        "run_dir=run",
        "resume=true",
    )
    run("predict", "checkpoint=run")
    names = [line.partition(",")[0] for line in Path("labels.csv").read_text().splitlines()]
    assert len(names) == 37 and names[1:3] == ["x/0.txt:1", "x/0.txt:4"]


def test_long_texts_are_refused_unless_cut_or_given_a_length(bert, capsys):
    rows = [
        {"q": WORDS[n], "text": " ".join(document(n).split() * 2), "id": f"d{n}"} for n in range(12)
    ]
    write_lines("t.jsonl", rows)
    table = ["data=table", "data.root=t.jsonl", "data.input=text"]
    pairs = ["data=pairs", "data.root=t.jsonl", "data.query=q", "data.key=text"]
    for command, data in (("embed", table), ("train", pairs), ("evaluate", pairs)):
        said = refusal(capsys, command, f"model={bert}", *data)
        assert re.search(r"7\d% of the text under text would go unread", said)
    run("embed", f"model={bert}", *table, "data.passage=none")
    run("export", f"model={bert}", "encoder.max_length=24", "output=short")
    run("embed", "model=short", *table)
    assert len(np.load("features.npz")["embeddings"]) == 12
    run("embed", f"model={bert}", *table, "data.passage=23", "data.columns.id=id")
    saved = np.load("features.npz")
    assert saved["rows"].tolist() == [row for row in range(12) for _ in range(4)]
    assert " ".join(saved["paths"][:4]) == rows[0]["text"]
    assert saved["ids"][:2].tolist() == ["d0:1", f"d0:1:{len(saved['paths'][0]) + 2}"]


def test_a_long_document_is_ranked_by_its_best_passage_also_after_mining(bert):
    queries, documents, qrels = beir_folder("beir")
    documents = {name: document(int(name)) for name in documents}
    write_lines("beir/corpus.jsonl", [{"_id": n, "text": text} for n, text in documents.items()])
    data = [f"model={bert}", "data=beir", "data.root=beir", "data.passage=auto"]
    run("mine", *data, "negatives=1", "margin=0", "output=mined")
    assert len(read_lines("mined/train.jsonl")) == sum(map(len, qrels["train"].values()))
    run("evaluate", f"model={bert}", "data=pairs", "data.root=mined", "run_dir=out")
    with torch.no_grad():
        encoder = text_encoder(bert).eval()
        passages = normalize(
            encoder([p for text in documents.values() for p in text.split("\n\n")])
        )
        best = (normalize(encoder([*queries.values()])) @ passages.T).view(len(queries), -1, 3)
    scores = best.amax(2).tolist()
    ranked = {
        q: dict(zip(documents, row, strict=True)) for q, row in zip(queries, scores, strict=True)
    }
    theirs = pytrec_eval.RelevanceEvaluator(qrels["test"], {"ndcg_cut_10"}).evaluate(ranked)
    ours = summary(Path("out"))["retrieval"]["query_to_key"]["ndcg_at_10"]
    assert ours == pytest.approx(fmean(one["ndcg_cut_10"] for one in theirs.values()))


def test_a_table_of_queries_is_searched_by_id(bert, capsys):
    _, documents, _ = beir_folder("beir")
    run("embed", f"model={bert}", "data=beir", "data.root=beir")
    first, second = documents["000"].strip(), documents["003"].strip()
    write_lines(
        "a.jsonl", [{"_id": "07", "text": first, "metadata": {}}, {"_id": "8", "text": second}]
    )
    Path("b.csv").write_text(f"Question;ID;topic\n{first};07;x\n{second};8;y\n")
    Path("c.tsv").write_text(f"07\t{first}\n8\t{second}\n")
    for file in ("a.jsonl", "b.csv", "c.tsv"):
        assert hits(f"model={bert}", f"query={file}") == {"07": "000", "8": "003"}
    Path("d.csv").write_text(f"{first}\n{second}\n")
    for file, message in (("d.csv", "has no column 'query'"), ("e.jsonl", "There is no file")):
        command = ["input=features.npz", f"model={bert}", f"query={file}"]
        assert message in refusal(capsys, "search", *command)
