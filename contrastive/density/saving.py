"""The saved model: tensors in safetensors, described by JSON. Nothing in it is ever run."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.distributions import Distribution

from contrastive.density.model import FitCheck, GaussianEnergy, MLPEnergy, Model
from contrastive.density.noise import Mixture
from contrastive.density.space import Space
from contrastive.errors import UserError
from contrastive.runtime.files import atomic_write

FORMAT_VERSION = 1
METADATA_KEY = "contrastive.density"
ENERGIES: dict[str, type[nn.Module]] = {"gaussian": GaussianEnergy, "mlp": MLPEnergy}
CUSTOM = "custom"


def write_model(
    path: Path, space: Space, model: Model, check: FitCheck, digests: Sequence[str]
) -> None:
    energy = next((name for name, kind in ENERGIES.items() if type(model.energy) is kind), CUSTOM)
    noise = model.noise.tensors if type(model.noise) is Mixture else {}
    description = {
        "format_version": FORMAT_VERSION,
        "energy": energy,
        "energy_settings": {} if energy == CUSTOM else model.energy.settings,
        "noise": "mixture" if noise else CUSTOM,
        "check": dataclasses.asdict(check),
        "digests": list(digests),
    }
    tensors = {
        f"{part}.{name}": tensor.cpu().clone(memory_format=torch.contiguous_format)
        for part, named in {
            "space": vars(space),
            "model": model.state_dict(),
            "noise": noise,
        }.items()
        for name, tensor in named.items()
    }
    try:
        with atomic_write(path) as file:
            file.write(save(tensors, {METADATA_KEY: json.dumps(description)}))
    except OSError as error:
        raise UserError(f"Cannot write {path} ({error.strerror}). Choose another path.") from error


def read_model(
    path: Path, energy: nn.Module | None, noise: Distribution | None
) -> tuple[Space, Model, FitCheck, tuple[str, ...]]:
    if not path.is_file():
        raise UserError(f"There is no saved density at {path}. Check the path.")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade contrastive to read it."
            )
        for name, given in {"energy": energy, "noise": noise}.items():
            if description[name] == CUSTOM and given is None:
                raise UserError(
                    f"{path} was fitted with your own {name}, whose code it does not hold. "
                    f"Pass it in from Python: NCEDensity.load(path, {name}=...)."
                )
        if energy is None:
            energy = ENERGIES[description["energy"]](**description["energy_settings"])
        if noise is None:
            noise = Mixture(**_part(tensors, "noise"))
        space, check = Space(**_part(tensors, "space")), FitCheck(**description["check"])
    except UserError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} is not a saved density, or is damaged ({type(error).__name__}: {error}). "
            "Give the density.safetensors that a fit wrote."
        ) from error
    model = Model(energy, noise, space.width)
    try:
        model.load_state_dict(_part(tensors, "model"))
    except RuntimeError as error:
        raise UserError(
            f"The weights in {path} do not fit the energy ({' '.join(str(error).split())}). "
            "Pass one that is built like the one that was fitted."
        ) from error
    return space, model.cpu().eval(), check, tuple(description.get("digests", ()))


def _part(tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
