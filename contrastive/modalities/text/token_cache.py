"""Tokenizing each distinct word and text once, since that is most of a static tower's work."""

import json
from array import array
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

MOST_BYTES = 2**27  # in each cache, which then starts afresh
ENTRY_BYTES = 160  # Python's own, for a key and its value
# Parts of a tokenizer.json with which a text's tokens are those of its words, one after another.
WORD_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
BY_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}


class TokenCache:
    """The first `max_length` tokens of texts, without special ones, as `tokenizer` gives them."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        self.by_words = _splits_at_spaces(json.loads(tokenizer.to_str()))
        self._texts, self._words = _Memo(), _Memo()

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """N texts -> their int32 tokens, one text's after another's, and how many each has (N,)."""
        found = list(map(self._texts.knowing(texts, self._new_texts).__getitem__, texts))
        lengths = np.fromiter(map(len, found), np.int64, len(found)) // 4
        return np.frombuffer(b"".join(found), np.int32), lengths

    def _new_texts(self, texts: list[str]) -> list[bytes]:
        if not self.by_words:
            return self._tokenized(texts)
        words = [text.split(" ") for text in texts]
        tokens = self._words.knowing(chain.from_iterable(words), self._tokenized).__getitem__
        return [b"".join(map(tokens, own))[: 4 * self.max_length] for own in words]

    def _tokenized(self, pieces: list[str]) -> list[bytes]:
        encodings = self.tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
        return [array("i", one.ids[: self.max_length]).tobytes() for one in encodings]


class _Memo:
    def __init__(self) -> None:
        self.known: dict[str, bytes] = {}
        self.size = 0

    def knowing(self, keys: Any, compute: Callable[[list[str]], list[bytes]]) -> dict[str, bytes]:
        """A dict that has all `keys`. It is never emptied, as another thread may be reading it."""
        if self.size > MOST_BYTES:
            self.known, self.size = {}, 0
        known = self.known
        if new := [key for key in set(keys) if key not in known]:
            values = compute(new)
            known.update(zip(new, values, strict=True))
            self.size += sum(map(len, chain(new, values))) + ENTRY_BYTES * len(new)
        return known


def _splits_at_spaces(tokenizer: dict[str, Any]) -> bool:
    return (
        (tokenizer["pre_tokenizer"] or {}).get("type") in WORD_SPLITTERS
        and _normalizers(tokenizer["normalizer"]) <= BY_CHARACTER
        and not any(" " in token["content"] for token in tokenizer["added_tokens"])
    )


def _normalizers(part: dict[str, Any] | None) -> set[str]:
    if part is None or part["type"] != "Sequence":
        return {part["type"]} if part else set()
    return set().union(*map(_normalizers, part["normalizers"]))
