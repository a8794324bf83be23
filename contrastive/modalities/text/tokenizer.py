"""A model's tokenizer as one self-contained tokenizer.json, and a memo of its tokens."""

import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface
from contrastive.runtime.terminal import track

if TYPE_CHECKING:
    from tokenizers import Tokenizer

CHARACTERS_CHECKED = 200  # of a text, for unknown tokens
MOST_BYTES = 2**27  # in each cache, which then starts afresh
ENTRY_BYTES = 160  # Python's own, for a key and its value
# Parts of a tokenizer.json with which a text's tokens are those of its words, one after another.
WORD_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
BY_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}


def load_tokenizer(name: str, lower_case: bool) -> Any:
    """The library's tokenizer, whose `backend_tokenizer` alone gives the same tokens."""
    transformers = huggingface.library()
    normalizers = (tokenizers := import_extra("tokenizers", "transformers")).normalizers
    config = huggingface.read_json(name, "tokenizer_config.json") or {}
    huggingface.refuse_own_code(name, config, "tokenizer_config.json")
    is_siglip = config.get("tokenizer_class") == "SiglipTokenizer"  # which wraps SentencePiece
    loader = transformers.PreTrainedTokenizerFast if is_siglip else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    if unsupported := _unsupported(tokenizer):
        raise UserError(
            f"The tokenizer of {name} has {unsupported}, which is not supported. "
            "Name another model."
        )
    backend = tokenizer.backend_tokenizer
    first = [normalizers.Lowercase()] if lower_case else []
    if is_siglip:  # that class drops all punctuation, and its tokenizer.json misses these three
        first.append(normalizers.Replace(tokenizers.Regex("[/<>]"), ""))
    if first:
        then = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([*first, *then])
    backend.enable_truncation(1024, direction=tokenizer.truncation_side)  # to record the side
    return tokenizer


def special_ids(tokenizer: "Tokenizer") -> list[int]:
    return sorted(i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special)


def are_readable(tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    """(N,) false where most characters of a text, which is not ASCII, are in unknown tokens."""
    readable = np.ones(len(texts), bool)
    if not (foreign := [row for row, text in enumerate(texts) if not text.isascii()]):
        return readable
    model = json.loads(tokenizer.to_str())["model"]
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else None
    if (unknown := model.get("unk_id", unknown)) is None:  # a tokenizer of bytes knows them all
        return readable
    for row in track(foreign, "Checking texts", len(foreign)):
        tokens = tokenizer.encode(texts[row][:CHARACTERS_CHECKED], add_special_tokens=False)
        lengths = np.diff(np.array(tokens.offsets, int).reshape(-1, 2))[:, 0]
        readable[row] = 2 * lengths[np.equal(tokens.ids, unknown)].sum() <= lengths.sum()
    return readable


def _unsupported(tokenizer: Any) -> str | None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        return f"tokenizer_class={type(tokenizer).__name__}, without a tokenizer.json"
    if tokenizer.split_special_tokens:
        return "split_special_tokens=true"
    if any(tokenizer("a").get("token_type_ids", [])):
        return "token_type_ids other than 0"
    return None


class TokenCache:
    """The first `max_length` tokens of texts, without special ones, as `tokenizer` gives them.

    Each distinct word and text is tokenized once, since that is most of a static tower's work.
    """

    def __init__(self, tokenizer: "Tokenizer", max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        self.by_words = _splits_at_spaces(json.loads(tokenizer.to_str()))
        self._texts, self._words = _Memo(), _Memo()
        self.keeps_texts = True  # which a single pass over many would only fill memory with

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """N texts -> their int32 tokens, one text's after another's, and how many each has (N,)."""
        memo = self._texts if self.keeps_texts else _Memo()
        found = list(map(memo.knowing(texts, self._new_texts).__getitem__, texts))
        lengths = np.fromiter(map(len, found), np.int64, len(found)) // 4
        return np.frombuffer(b"".join(found), np.int32), lengths

    def _new_texts(self, texts: list[str]) -> list[bytes]:
        if not self.by_words:
            return self._tokenized(texts)
        words = [text.split(" ") for text in texts]
        tokens = self._words.knowing(chain.from_iterable(words), self._tokenized).__getitem__
        return [b"".join(map(tokens, text))[: 4 * self.max_length] for text in words]

    def _tokenized(self, pieces: list[str]) -> list[bytes]:
        encodings = self.tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
        return [array("i", one.ids[: self.max_length]).tobytes() for one in encodings]


class _Memo:
    def __init__(self) -> None:
        self.known: dict[str, bytes] = {}
        self.size = 0

    def knowing(
        self, keys: Iterable[str], compute: Callable[[list[str]], list[bytes]]
    ) -> dict[str, bytes]:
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
