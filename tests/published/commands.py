"""Commands in this process, and a small BEIR folder."""

import json
import random
from pathlib import Path

from contrastive.cli.config.overrides import is_under, key_of
from contrastive.cli.help import COMMANDS
from contrastive.cli.main import main
from tests.pairs.tables import SMALL
from tests.tiny_models import WORDS


def small(command):
    """Those of SMALL that the command reads."""
    reads = COMMANDS[command].reads.split()
    return [word for word in SMALL if command == "train" or is_under(key_of(word), *reads)]


def run(command, *overrides):
    assert main([command, *small(command), *overrides]) == 0


def refusal(capsys, command, *overrides):
    capsys.readouterr()
    assert main([command, *small(command), *overrides]) == 1
    return " ".join(capsys.readouterr().err.split())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def beir_folder(folder, splits=("train", "dev", "test")):
    """The texts of queries and documents by id, and each split's judgements, from 0 to 3."""
    draw, folder = random.Random(0), Path(folder)
    (folder / "qrels").mkdir(parents=True)
    words = lambda count: " ".join(draw.sample(WORDS, count))  # noqa: E731
    corpus = [{"_id": f"{n:03}", "title": words(n % 3), "text": words(6)} for n in range(60)]
    queries, qrels = {f"q{n}": words(4) for n in range(8 * len(splits))}, {}
    for number, split in enumerate(splits):
        qrels[split] = {
            query: {row["_id"]: n % 4 for n, row in enumerate(draw.sample(corpus[:40], size))}
            for query, size in zip(list(queries)[8 * number :], range(2, 18, 2), strict=False)
        }
        lines = [f"{q}\t{d}\t{s}\n" for q, own in qrels[split].items() for d, s in own.items()]
        (folder / "qrels" / f"{split}.tsv").write_text(
            "query-id\tcorpus-id\tscore\n" + "".join(lines)
        )
    write_lines(folder / "corpus.jsonl", corpus)
    write_lines(folder / "queries.jsonl", [{"_id": n, "text": t} for n, t in queries.items()])
    return queries, {row["_id"]: f"{row['title']} {row['text']}" for row in corpus}, qrels
