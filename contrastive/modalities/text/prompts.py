"""What a model wants in front of each text, such as E5's "query: "."""

from dataclasses import dataclass, field, replace

from contrastive.errors import UserError

# The names under which sentence-transformers looks for each side's prompt.
NAMES = {"query": ("query",), "key": ("document", "passage", "corpus")}


@dataclass(frozen=True)
class Prompts:
    """A model's prompts.

    Args:
        named: the text of each, by its name in sentence-transformers.
        default: the one for a text that is neither a query nor a key.
        pooled: whether the prompt's own tokens count in the pooling.
    """

    named: dict[str, str] = field(default_factory=dict)
    default: str = ""
    pooled: bool = True

    def of(self, side: str | None) -> str:
        """The prompt for a "query" or a "key". If neither has its own, both take the default."""
        own = {
            each: next((self.named[name] for name in names if name in self.named), None)
            for each, names in NAMES.items()
        }
        if side is None or set(own.values()) == {None}:
            return self.default
        return own[side] or ""

    def with_sides(self, **sides: str | None) -> "Prompts":
        """With these prompts for `query` and `key`. "auto" keeps a side's own, and None is none."""
        for side, text in sides.items():
            if not isinstance(text, str | None):
                raise UserError(f"prompts.{side} must be auto or a text in quotes, not {text!r}.")
        texts = {side: self.of(side) for side in NAMES}
        texts |= {side: text or "" for side, text in sides.items() if text != "auto"}
        named = self.named | {NAMES[side][0]: text for side, text in texts.items()}
        is_one = texts["query"] == texts["key"]  # then a text needs no side
        return replace(self, named=named, default=texts["key"] if is_one else self.default)
