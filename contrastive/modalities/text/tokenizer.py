"""A model's tokenizer, as one tokenizer.json that needs none of the model's other files."""

from typing import Any

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface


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


def special_ids(tokenizer: Any) -> list[int]:
    """Those of a `tokenizers.Tokenizer`."""
    return sorted(i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special)


def _unsupported(tokenizer: Any) -> str | None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        return f"tokenizer_class={type(tokenizer).__name__}, without a tokenizer.json"
    if tokenizer.split_special_tokens:
        return "split_special_tokens=true"
    if any(tokenizer("a").get("token_type_ids", [])):
        return "token_type_ids other than 0"
    return None
