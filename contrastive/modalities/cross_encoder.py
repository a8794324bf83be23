"""A cross-encoder, which reads a query and a key together and gives the pair one score."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from contrastive.data.columns import Column, Lazy
from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modality import Modality
from contrastive.models.base import ItemEncoder, device_of

LONGEST, PAIRS_IN_A_PASS = 512, 32  # the first in tokens


class CrossEncoder(ItemEncoder):
    """N pairs of texts -> (N, 1), the logit of a match."""

    kind = "text"
    width = 1

    def __init__(self, name: str) -> None:
        super().__init__()
        library = huggingface.library()
        with huggingface.fetching(name):
            self.backbone = library.AutoModelForSequenceClassification.from_pretrained(
                name, config=(config := huggingface.read_config(name)), dtype=torch.float32
            )
            self.tokenizer = library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if config.num_labels != 1:
            raise UserError(
                f"{name} gives a pair {config.num_labels} scores, and a teacher must give one. "
                "Name a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2."
            )
        positions = getattr(config, "max_position_embeddings", LONGEST)
        self.name, self.max_length = name, min(self.tokenizer.model_max_length, positions, LONGEST)

    def encode_batch(self, items: Sequence[tuple[str, str]], pipeline: object = None) -> Tensor:
        order = torch.tensor([len(query) + len(key) for query, key in items]).argsort(stable=True)
        logits = []
        for rows in order.split(PAIRS_IN_A_PASS):  # of like length, to spare the padding
            queries, keys = zip(*(items[row] for row in rows), strict=True)
            inputs = self.tokenizer(
                list(queries),
                list(keys),
                padding=True,
                truncation=True,
                max_length=self.max_length,
                return_tensors="pt",
            )
            logits.append(self.backbone(**inputs.to(device_of(self))).logits)
        return torch.cat(logits)[order.argsort()]

    def description(self) -> dict[str, object]:
        return {"name": self.name, "max_length": self.max_length}


class _TextPairs(Modality):
    encoder_class = CrossEncoder
    is_costly = True


class _Paired:
    def __init__(self, columns: Sequence[Column], pairs: Tensor) -> None:
        self.columns, self.pairs = columns, pairs

    def __getitem__(self, places: Tensor) -> list[tuple[str, str]]:
        sides = zip(self.columns, self.pairs[:, places], strict=True)
        return list(zip(*(column[numbers] for column, numbers in sides), strict=True))


def column_of_pairs(columns: Sequence[Column], pairs: Tensor) -> Column:
    """What a cross-encoder reads: the items of two columns, with the numbers in `pairs` (2, P)."""
    digest = hashlib.sha256("".join(column.digest for column in columns).encode())
    digest.update(pairs.contiguous().numpy().data)
    names = Lazy(str, pairs.shape[1])
    return Column("pairs", _TextPairs(), names, _Paired(columns, pairs), digest.hexdigest())
