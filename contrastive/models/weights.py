"""Starting a backbone from a plain state dict in a file."""

import os
import pickle
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from contrastive.errors import UserError

File = str | os.PathLike[str]
# The classifier or other task head, which the file may have and an encoder has not.
HEADS = {"fc", "head", "heads", "head_dist", "classifier", "AuxLogits", "aux1", "aux2"}
KEYS_NAMED = 5


def read_weights(file: File) -> dict[str, Tensor]:
    """The tensors in a .safetensors file, or in one from `torch.save`. No code in it is run."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file {path}. Set weights to a .pth or .safetensors file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is not a plain state dict, and loading anything else could run code. Save the "
            "weights with torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # damage surfaces as many kinds of error
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    if isinstance(content, Mapping) and "format_version" in content:
        raise UserError(f"{path} is a run's checkpoint. Start from it with init_from={path}.")
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise UserError(
            f"{path} is not a state dict of names and tensors. Save the weights with "
            "torch.save(model.state_dict(), FILE)."
        )
    return dict(content)


def without_prefix(given: dict[str, Tensor], keys: Collection[str]) -> dict[str, Tensor]:
    """`given`, less the prefix of the wrapper that it was saved from."""
    parts = [key.split(".") for key in given]
    prefixes = {"".join(f"{name}." for name in key[:depth]) for key in parts for depth in range(4)}
    best = max(
        sorted(prefixes), key=lambda prefix: sum(prefix + key in given for key in keys), default=""
    )
    return {key.removeprefix(best): value for key, value in given.items()}


def refuse_misfits(source: File, **misfits: Collection[str]) -> None:
    """Raise if there are misfit keys of any kind, and name the first few of each."""
    found = []
    for kind, keys in misfits.items():
        if keys:
            more = ", ..." if len(keys) > KEYS_NAMED else ""
            found.append(f"{len(keys)} {kind} ({', '.join(sorted(keys)[:KEYS_NAMED])}{more})")
    if found:
        raise UserError(
            f"The weights in {source} do not fit this encoder. Keys: {'; '.join(found)}. "
            "Name the architecture that they were trained in."
        )
