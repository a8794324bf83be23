"""The loop of the guide to text pairs, with each stage's nDCG@10 beside pytrec_eval's.

python benchmarks/retrieval_loop.py cranfield FOLDER        # the collection in TREC's XML
python benchmarks/retrieval_loop.py amazon-google FOLDER    # {train,valid,test}.txt, as in Ditto

Cranfield becomes a BEIR folder, and Amazon-Google tables of pairs with a table of all the keys.
pytrec_eval ranks the whole corpus by the vectors that sentence-transformers gets from each export.
"""

import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import chdir, redirect_stdout
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytrec_eval
from measuring import QUIET, UNWATCHED, print_table
from sentence_transformers import SentenceTransformer

from contrastive.cli.main import main as command

MODEL, LENGTH = "sentence-transformers/all-MiniLM-L6-v2", 32
TOLERANCE = 0.05  # points, since trec_eval breaks ties by id

Texts = dict[str, str]  # by id
Judgements = dict[str, dict[str, int]]  # query -> document -> grade


class Collection(NamedTuple):
    title: str
    settings: list[str]
    queries: Texts
    documents: Texts
    test: Judgements


def write_lines(path: str, rows: Iterable[Mapping[str, object]]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def cranfield(folder: Path) -> Collection:
    """Every third query is tested on. The judgements count queries by their place in the file."""

    def tagged(tag: str, name: str) -> list[str]:
        found = re.findall(f"<{tag}>(.*?)</{tag}>", (folder / name).read_text(), re.DOTALL)
        return [" ".join(text.split()) for text in found]

    texts = enumerate(tagged("text", "cran.all.1400.xml"), 1)
    documents = {str(number): text for number, text in texts}
    queries = {f"q{n}": text for n, text in enumerate(tagged("title", "cran.qry.xml"), 1)}
    splits: dict[str, Judgements] = {"train": defaultdict(dict), "test": defaultdict(dict)}
    for line in (folder / "cranqrel.trec.txt").read_text().splitlines():
        query, _, document, grade = line.split()
        splits["train" if int(query) % 3 else "test"][f"q{query}"][document] = int(grade)
    for name, listed in (("corpus", documents), ("queries", queries)):
        write_lines(f"data/{name}.jsonl", ({"_id": n, "text": text} for n, text in listed.items()))
    Path("data/qrels").mkdir()
    for name, split in splits.items():
        lines = [f"{q}\t{d}\t{grade}\n" for q in split for d, grade in split[q].items()]
        Path(f"data/qrels/{name}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    settings = ["data=beir", "data.root=data"]
    return Collection("Cranfield", settings, queries, documents, dict(splits["test"]))


def amazon_google(folder: Path) -> Collection:
    """Each Amazon title that has a match searches all Google titles. A third are tested on."""
    ids: dict[str, str] = {}
    matches: Judgements = defaultdict(dict)
    for name in ("train", "valid", "test"):
        for line in (folder / f"{name}.txt").read_text().splitlines():
            amazon, google = (
                title.strip() for title in re.findall("COL title VAL (.*?) COL ", line)
            )
            document = ids.setdefault(google, f"g{len(ids)}")
            if line.endswith("1"):
                matches[amazon][document] = 1
    documents = {name: title for title, name in ids.items()}
    queries = {f"a{number}": title for number, title in enumerate(matches)}
    test = {name: matches[queries[name]] for name in list(queries)[::3]}
    for split in ("train", "test"):
        titles = (queries[name] for name in queries if (name in test) == (split == "test"))
        rows = ({"amazon": one, "google": documents[d]} for one in titles for d in matches[one])
        write_lines(f"data/{split}.jsonl", rows)
    write_lines("google.jsonl", ({"id": n, "google": title} for n, title in documents.items()))
    settings = [
        "data.root=data",
        "data.query=amazon",
        "data.key=google",
        "data.corpus=google.jsonl",
    ]
    return Collection("Amazon-Google", settings, queries, documents, test)


def run(*words: str) -> None:
    with redirect_stdout(sys.stderr):
        if command(list(words)) != 0:
            raise SystemExit(f"This failed: {' '.join(words)}")


def reported(folder: str, *path: str) -> float:
    results = json.loads(Path(folder, "summary.json").read_text())
    for key in (*path, "retrieval", "query_to_key"):
        results = results[key]
    return 100 * results["ndcg_at_10"]


def judged(test: Judgements, scores: Mapping[str, Mapping[str, float]]) -> float:
    found = pytrec_eval.RelevanceEvaluator(test, {"ndcg_cut_10"}).evaluate(scores)
    return 100 * fmean(found[query]["ndcg_cut_10"] for query in test)


def of_export(collection: Collection, *start: str) -> float:
    run("export", *start, "output=exported")
    model, documents = SentenceTransformer("exported", device="cpu"), collection.documents
    asked = model.encode_query([collection.queries[name] for name in collection.test])
    cosines = (asked @ model.encode_document(list(documents.values())).T).tolist()
    rows = (dict(zip(documents, row, strict=True)) for row in cosines)
    return judged(collection.test, dict(zip(collection.test, rows, strict=True)))


def of_search(collection: Collection, checkpoint: str) -> float:
    write_lines("asked.jsonl", ({"_id": n, "text": collection.queries[n]} for n in collection.test))
    run("embed", checkpoint, "tower=key")
    run("search", checkpoint, "input=features.npz", "query=asked.jsonl")
    hits: dict[str, dict[str, float]] = defaultdict(dict)
    with Path("hits.csv").open() as file:
        for row in csv.DictReader(file):
            hits[row["query"]][row["match"]] = float(row["similarity"])
    return judged(collection.test, hits)


def stages(collection: Collection) -> dict[str, tuple[float, float | None]]:
    """What we report, and what pytrec_eval gives."""
    unvalidated = "data.validation_fraction=0"  # which spares four passes over the corpus
    data = [*collection.settings, f"query_encoder.max_length={LENGTH}", unvalidated]
    data = data if "data=beir" in data else ["data=pairs", *data]
    training = ["train", "experiment=text_pairs", "evaluation.baselines=false", *UNWATCHED]
    run("evaluate", f"model={MODEL}", *data, *QUIET, "run_dir=start")
    run(*training, *data, "run_dir=first")
    run("mine", "checkpoint=first", "negatives=1", "output=mined")
    run(*training, "init_from=first", "data.root=mined", unvalidated, "run_dir=second")
    published = of_export(collection, f"model={MODEL}", f"encoder.max_length={LENGTH}")
    last = of_export(collection, "checkpoint=second")
    return {
        "BM25": (reported("start", "baselines", "bm25"), None),
        "`evaluate`": (reported("start"), published),
        "`train`": (reported("first"), of_export(collection, "checkpoint=first")),
        "`mine` and `train`": (reported("second"), last),
        "`embed` and `search`": (of_search(collection, "checkpoint=second"), last),
    }


def main(name: str, folder: str) -> int:
    prepare, source = {"cranfield": cranfield, "amazon-google": amazon_google}[name], Path(folder)
    source = source.resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        found = stages(collection := prepare(source))
    rows = (
        [collection.title, stage, f"{ours:.2f}", "" if theirs is None else f"{theirs:.2f}"]
        for stage, (ours, theirs) in found.items()
    )
    print_table(["Collection", "Stage", "Our nDCG@10, %", "pytrec_eval's, of the export"], rows)
    return any(abs(ours - theirs) > TOLERANCE for ours, theirs in found.values() if theirs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
