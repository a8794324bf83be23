"""Static text towers: a text is the mean of its tokens' vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface
from contrastive.modalities.text.static_format import read_token_table
from contrastive.modalities.text.token_cache import TokenCache
from contrastive.models.base import ItemEncoder, as_strings
from contrastive.models.embedding_table import ABSENT, EmbeddingTable, with_dropout
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File

SCALE = 0.05  # the root mean square of a table at the start, so that one rate suits every model


class StaticEncoder(ItemEncoder):
    """A list of N strings -> (N, width), blind to word order. Build one with `static_encoder`.

    Args:
        tokenizer: the content of a tokenizer.json. Its special tokens are not added.
        tokens: the number of rows in the table.
        max_length: only so many tokens at the start of a text count.
        dropout: in training, the chance that a token is left out.
        name: the model that it started from.
    """

    kind = "text"
    variant = "static"
    trains_by_rows = True
    default_temperature = 0.1
    default_projector = False
    reads_both_sides_at_once = True
    backbone: EmbeddingTable

    def __init__(
        self, tokenizer: str, tokens: int, width: int, max_length: int, dropout: float, name: str
    ) -> None:
        super().__init__()
        if type(max_length) is not int or max_length < 1:
            raise UserError(f"max_length must be a whole number above 0, not {max_length!r}.")
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"dropout must be from 0 to below 1, not {dropout!r}.")
        self.width, self.max_length, self.dropout, self.name = width, max_length, dropout, name
        self.backbone = EmbeddingTable(tokens, width, SCALE)
        self.tokenizer = import_extra("tokenizers", "transformers").Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._tokens = TokenCache(self.tokenizer, max_length + 1)  # one more shows a text as cut

    def prepare(self, items: Sequence[str]) -> Tensor:
        """N texts -> int32 token ids (N, the longest's length), with -1 after each text."""
        tokens, lengths = self._tokens(as_strings(items, "texts"))
        padded = np.full((len(lengths), lengths.max()), ABSENT, np.int32)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = tokens
        return torch.from_numpy(padded)[:, : self.max_length]

    def notices(self, items: Sequence[str]) -> list[str]:
        cut = int((self._tokens(as_strings(items, "texts"))[1] > self.max_length).sum())
        notice = f"{cut:,} of {len(items):,} texts are cut to max_length, {self.max_length} tokens."
        return [notice] if cut else []

    def features(self, tokens: Tensor) -> Tensor:
        if self.backbone.training and self.dropout:
            tokens = with_dropout(tokens, torch.rand_like(tokens.float()) < self.dropout)
        return self.backbone.means(tokens)

    def description(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("width", "max_length", "dropout", "name")}
        table = {"tokenizer": self.tokenizer.to_str(), "tokens": self.backbone.num_embeddings}
        return table | settings


def static_encoder(
    name: File = "sentence-transformers/all-MiniLM-L6-v2",
    pretrained: bool = True,
    width: int | None = None,
    max_length: int | None = None,
    dropout: float = 0.2,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
) -> StaticEncoder:
    """A static tower, from the tokenizer and token table of a Hugging Face model or a static one.

    Args:
        pretrained: false takes only the tokenizer, and starts the table at random.
        width: by default the table's. A narrower one keeps its leading singular directions.
        max_length: in tokens; by default a static model's own, or else 512.
        dropout: in training, the chance that a token is left out.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """
    name = huggingface.locate(name)
    tokenizer, table, own_length = read_token_table(name)
    width = table.shape[1] if width is None else width
    length = own_length if max_length is None else max_length
    encoder = StaticEncoder(tokenizer, len(table), width, length, dropout, name)
    if pretrained:
        if width > table.shape[1]:
            raise UserError(
                f"The token table of {name} has the width {table.shape[1]}, not {width}. Use that "
                "or less, or set pretrained=false."
            )
        if width < table.shape[1]:
            table = table @ torch.linalg.eigh(table.T @ table).eigenvectors.flip(1)[:, :width]
        encoder.backbone.weight.data.copy_(table * (SCALE / table.square().mean().sqrt()))
    encoder.pretrained = pretrained
    return encoder.tune(freeze, lr_scale)
