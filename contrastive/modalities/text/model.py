"""A transformer with its prompts and its pooling, run on groups of texts of like length."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.models.cpu_kernels import cpu_kernels

END = -1  # fills a row of token ids after its text
POOLINGS = ("mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens")
# What one more pass through the model costs, in the time of so many tokens.
PASS_COST = {"cpu": 150, "accelerator": 8192}
# Models that use token ids only to look up their embeddings, which all groups can do at once.
PLAIN_LOOKUP = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
# The names under which sentence-transformers looks for each side's prompt.
NAMES = {"query": ("query",), "key": ("document", "passage", "corpus")}


class TextModel(nn.Module):
    """Token ids (N, L), with END after each text -> (N, D).

    Padding goes on the right whatever the tokenizer prefers, so a token's position, and with it a
    text's vector, never depends on the other texts. The model reads a token that is marked as
    `unpooled`, and the pooling leaves it out.

    Args:
        pooling: names from POOLINGS, whose results are concatenated. Empty for a model such as
            CLIP, which pools and projects by itself.
        layers: what a sentence-transformers model applies after pooling.
    """

    def __init__(self, model: Any, pad_id: int, pooling: list[str], layers: nn.Module) -> None:
        super().__init__()
        if unknown := [name for name in pooling if name not in POOLINGS]:
            raise UserError(f"pooling must be auto or one of {', '.join(POOLINGS)}, not {unknown}.")
        self.model, self.pad_id, self.pooling, self.layers = model, pad_id, pooling, layers
        model.config.use_cache = False
        self.register_load_state_dict_pre_hook(huggingface.rename_old_keys)

    def forward(self, tokens: Tensor) -> Tensor:
        lengths, order = (tokens != END).sum(1).cpu().sort(stable=True)
        sizes = group_sizes(lengths, PASS_COST["cpu" if tokens.is_cpu else "accelerator"])
        order, places = (to_device(rows, tokens.device) for rows in (order, order.argsort()))
        parts = zip(tokens[order].long().split(sizes), lengths.split(sizes), strict=True)
        groups = [group[:, : int(group_lengths[-1])] for group, group_lengths in parts]
        with cpu_kernels(self, tokens):
            vectors = self.pooled(groups)
        return self.layers(vectors[places])

    def with_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`forward`, and the model's last hidden states (N, L, C), with zeros after each text."""
        model = self.model.text_model if huggingface.has_two_towers(self.model) else self.model
        groups: list[Tensor] = []
        with (
            model.register_forward_hook(lambda *call: groups.append(call[2].last_hidden_state)),
            torch.compiler.set_stance("force_eager"),  # or the hook would not run
        ):
            vectors = self(tokens)
        hidden = torch.cat([pad(one, (0, 0, 0, tokens.shape[1] - one.shape[1])) for one in groups])
        is_text = tokens != END
        places = is_text.sum(1).argsort(stable=True).argsort()
        return vectors, hidden[places] * is_text[..., None]

    def pooled(self, groups: list[Tensor]) -> Tensor:
        """Token ids (n, L), with one pass for each group -> (the sum of n, D), before `layers`."""
        starts = [(group < END).sum(1) for group in groups]
        inputs = self._inputs([torch.maximum(group, unpooled(group)) for group in groups])
        return torch.cat([self._pooled(*each) for each in zip(inputs, starts, strict=True)])

    def _inputs(self, groups: list[Tensor]) -> list[dict[str, Tensor]]:
        """The model's arguments for each group."""
        config = self.model.config
        if config.model_type.startswith("siglip"):  # trained at full length, padding unmasked
            length = config.get_text_config().max_position_embeddings
            groups = [pad(group, (0, length - group.shape[1]), value=END) for group in groups]
            groups = [group.masked_fill(group == END, self.pad_id) for group in groups]
        masks = [(group != END).long() for group in groups]
        name, values = (
            "input_ids",
            [group.masked_fill(group == END, self.pad_id) for group in groups],
        )
        if config.model_type in PLAIN_LOOKUP:  # each lookup's gradient is as large as the table
            found = self.model.get_input_embeddings()(torch.cat([ids.flatten() for ids in values]))
            parts = zip(found.split([ids.numel() for ids in values]), values, strict=True)
            name, values = "inputs_embeds", [part.unflatten(0, ids.shape) for part, ids in parts]
        return [{name: x, "attention_mask": mask} for x, mask in zip(values, masks, strict=True)]

    def _pooled(self, inputs: dict[str, Tensor], start: Tensor) -> Tensor:
        if not self.pooling:
            return self.model.get_text_features(**inputs).pooler_output
        model = self.model.text_model if huggingface.has_two_towers(self.model) else self.model
        hidden, mask = model(**inputs).last_hidden_state, inputs["attention_mask"].bool()
        return torch.cat([pool(hidden, mask, name, start) for name in self.pooling], 1)


def unpooled(ids: Any) -> Any:
    """Mark token ids by mirroring them about END. The same call takes the mark off."""
    return 2 * END - ids


def pool(hidden: Tensor, mask: Tensor, pooling: str, start: Tensor) -> Tensor:
    """(N, L, D) -> (N, D), from each text's `start` (N,) to where its mask (N, L) ends."""
    if pooling in ("cls", "lasttoken"):
        place = start if pooling == "cls" else mask.sum(1) - 1
        return hidden.gather(1, place[:, None, None].expand(-1, 1, hidden.shape[2]))[:, 0]
    positions = torch.arange(hidden.shape[1], device=hidden.device) + 1
    mask = mask & (positions > start[:, None])
    if pooling == "max":
        return hidden.masked_fill(~mask[..., None], -torch.inf).amax(1)
    weights = (mask * positions if pooling == "weightedmean" else mask)[..., None].float()
    total = weights.sum(1)
    return (hidden * weights).sum(1) / (
        total.sqrt() if pooling == "mean_sqrt_len_tokens" else total
    )


def group_sizes(lengths: Tensor, pass_cost: int) -> list[int]:
    """Cut ascending lengths into the groups that cost least, each padded to its longest.

    A group costs pass_cost + count * longest. Dynamic programming over the distinct lengths
    finds the least total.
    """
    values, counts = np.unique(lengths.numpy(), return_counts=True)
    edges = np.concatenate([[0], counts.cumsum()])
    cost, start = np.zeros(len(edges)), np.zeros(len(edges), int)
    for end, longest in enumerate(values, 1):
        options = cost[:end] + pass_cost + (edges[end] - edges[:end]) * longest
        cost[end], start[end] = options.min(), options.argmin()
    sizes, end = [], len(values)
    while end:
        sizes.append(int(edges[end] - edges[start[end]]))
        end = start[end]
    return sizes[::-1]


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
        by_side = {
            each: next((self.named[name] for name in names if name in self.named), None)
            for each, names in NAMES.items()
        }
        if side is None or set(by_side.values()) == {None}:
            return self.default
        return by_side[side] or ""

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
