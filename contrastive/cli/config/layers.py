"""The recipe of a command: its facts, its layers, and the layer that set each setting."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import NamedTuple, get_type_hints

from hydra.utils import get_object
from omegaconf import DictConfig, ListConfig, Node, OmegaConf

from contrastive.cli.building.build import build, import_plugins
from contrastive.cli.building.data import taken_by
from contrastive.cli.config.overrides import Settings, is_under, leaves
from contrastive.data.sources.folder import kind_of_folder
from contrastive.data.sources.pairs import read_pairs
from contrastive.data.table import POSITIVES_RULES, ROLES
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.modalities.published import published_scale
from contrastive.modality import Modality, modalities, modality_of
from contrastive.models.loading import saved_family
from contrastive.recipe import BASE, COMMAND_LINE, Facts, Layers, Recipe, layers_for
from contrastive.training.teacher import is_cross_encoder

RECIPE_KEYS = [field.name for field in fields(Recipe)]
TOWERS = ("query_encoder", "key_encoder")
REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.]*\w)\s*[\[,}]")


class File(NamedTuple):
    """One of the configs that Hydra merged."""

    name: str  # as a user chooses it, such as "experiment=clip"
    settings: Settings
    is_users: bool


def kind_of_data(config: DictConfig) -> Modality:
    """That of the single items in `data`. A `UserError` if the data cannot tell."""
    import_plugins(config)
    data = config.data
    if (name := data.get("kind", "auto")) != "auto":
        return modality_of(name)
    if "input" in data or "root" not in data.source:
        return modality_of(build(data.source).column.kind)
    return kind_of_folder(data.root)  # some of the names are enough


def likeliest_kind(config: DictConfig) -> Modality:
    """What stands in for the kind of data that cannot be read."""
    is_folder = "input" not in config.data
    return next(kind for kind in modalities() if kind.file_name) if is_folder else Modality()


def facts_of(command: str, config: DictConfig) -> Facts:
    data, encoder, start = config.data, config.encoder, config.init_from
    family = str(encoder.get("_target_", "")).rpartition(".")[2].removesuffix("_encoder")
    with suppress(UserError):  # it is told when the model is loaded
        saved = config.checkpoint if command in ("probe", "evaluate") else start  # these make views
        family = saved_family(saved) if saved else family
    pairs, positives = "query" in data, data.get("positives")
    teacher, is_reranker = config.teacher if command == "train" else None, False
    with suppress(UserError):
        is_reranker = teacher is not None and is_cross_encoder(str(teacher))
    return Facts(
        pairs=pairs,
        scored=pairs and data.columns.score not in (None, "none") and data.min_score is None,
        positives=positives not in (None, *POSITIVES_RULES) or data.get("within") is not None,
        neighbours=positives == "neighbours",
        open_positives=positives is None and teacher is None and not _makes_positives(config),
        teacher=teacher is not None,
        cross_encoder=is_reranker,
        encoder=family,
        has_encoder=bool(family or start or config.model or config.get("checkpoint")),
        pretrained=bool(start or encoder.get("pretrained") or encoder.get("weights")),
        freeze=_freeze_of(encoder),
        lora=any(config[group].get("lora") for group in ("encoder", *TOWERS) if group in config),
        sparse=pairs and _has_large_table(config),
        published=config.model is not None,
        uses_labels=bool(OmegaConf.select(config, "method.pairing.use_labels")),
        fine_tuning=command == "finetune",
        device=choose_device(name).type if (name := config.trainer.accelerator) == "auto" else name,
    )


def with_published_scale(facts: Facts, config: DictConfig) -> Facts:
    """With the temperature and bias of a model such as CLIP, if both towers are its own."""
    if facts.pairs and (name := config.model or _name_of_both_towers(config)):
        with suppress(UserError):  # it is told when the model is loaded
            if scale := published_scale(name):
                return replace(facts, published=True, **scale._asdict())
    return facts


def layers_of(
    facts: Facts, kind: Modality, files: Sequence[File], typed: Settings
) -> dict[str, Recipe]:
    """Those of the facts, of the `recipe` in each file, and of the `typed` values under it."""
    presets = {file.name: _as_layer(file.settings.get("recipe") or {}) for file in files}
    return layers_for(facts, kind.layers(facts), presets) | {COMMAND_LINE: _as_layer(typed)}


def origins_of(
    settings: Settings, files: Sequence[File], layers: Layers, overridden: Mapping[str, str]
) -> dict[str, str]:
    """The layer that set each dotted key of the unresolved `settings`, or what it interpolates.

    Args:
        overridden: the layer of each override, by its key.
    """
    raw = dict(leaves(settings))
    setters = {key: file.name for file in files for key, _ in leaves(file.settings)}
    setters |= {f"recipe.{key}": name for name, layer in layers.items() for key in layer.changes}
    for typed, name in overridden.items():
        if not isinstance(settings.get(typed), Mapping):  # a group's values are its file's
            setters |= {key: name for key in raw if is_under(key, typed) or is_under(typed, key)}

    def origin(key: str, seen: tuple[str, ...]) -> str:
        setter = setters.get(key, BASE)
        inner = [
            origin(leaf, (*seen, key))
            for target in references(key, raw[key])
            for leaf in raw
            if is_under(leaf, target) and leaf not in seen
        ]
        return COMMAND_LINE if COMMAND_LINE in (setter, *inner) else (setter, *inner)[-1]

    return {key: origin(key, ()) for key in raw}


def recipe_name(layers: Layers, origins: Mapping[str, str], unread: Mapping[str, str]) -> str:
    """The layers that set a value that is read, lowest first."""
    read = (key for key in origins if is_under(key, "recipe") and key not in unread)
    used = {origins[key] for key in read} - {BASE}
    return " + ".join(name for name in layers if name in used) or BASE


def references(key: str, value: object) -> Iterator[str]:
    """The dotted keys that the unresolved value at `key` interpolates."""
    for dots, target in REFERENCE.findall(str(value)):
        yield ".".join([*key.split(".")[: -len(dots)], target]) if dots else target


def signature_default(*, _node_: Node, _parent_: DictConfig) -> object:
    """`${default:}`: the default of this argument, in the `_target_` or in its classes."""
    target = get_object(_parent_._target_)
    owner = getattr(target, "__self__", target)  # a class method passes its options on
    for function in (target, *getattr(owner, "__mro__", ())[:-1]):
        argument = inspect.signature(function).parameters.get(str(_node_._key()))
        if argument and argument.default is not argument.empty:
            default = argument.default
            return OmegaConf.create(list(default)) if isinstance(default, tuple) else default
    raise UserError(f"{_parent_._target_} has no default for {_node_._key()}. Set or remove it")


def linear_scaling(rate: float, batch_size: int, devices: object, nodes: int) -> float:
    """`${linear_scaling:...}`: `rate` for each 256 items of the global batch."""
    count = len(devices) if isinstance(devices, ListConfig) else devices
    if type(count) is not int or count < 1:
        raise UserError("This rate follows the number of devices. Set trainer.devices to a number")
    return rate * batch_size * count * nodes / 256


def warmup_epochs(warmup: int, epochs: int) -> float:
    """`${warmup_epochs:...}`: so many epochs as a fraction of the run, but at most half of it."""
    return min(0.5, warmup / max(1, epochs))


def _as_layer(values: Settings) -> Recipe:
    return Recipe(**{key: value for key, value in values.items() if key in RECIPE_KEYS})


def _freeze_of(encoder: DictConfig) -> str | int:
    if (freeze := encoder.get("freeze", "auto")) not in ("auto", "norms"):
        return freeze
    return "auto" if encoder.get("lr_scale", "auto") == "auto" else "norms"


def _makes_positives(config: DictConfig) -> bool:
    """Whether labels, times or an augmentation do, or `neighbours` was switched off."""
    views = config.get("augment") or {}
    has_steps = views.get("steps") or not views.get("_target_", "ItemViews").endswith("ItemViews")
    is_off = not OmegaConf.is_interpolation(config, "neighbours") and not config.get("neighbours")
    uses_labels = OmegaConf.select(config, "method.pairing.use_labels")
    return bool(has_steps or is_off or uses_labels or config.data.get("within") is not None)


def gets_large_table(config: DictConfig) -> bool:
    """Whether a tower of pairs that is left to its kind is one, as for ids. The data may tell."""
    roles = [role for role in ROLES if "_target_" not in config[f"{role}_encoder"]]
    kinds = {role: config.data[f"{role}_kind"] for role in ROLES}
    if any(kinds[role] == "auto" for role in roles):
        with suppress(UserError):  # it is told when the job reads the data
            reading = taken_by(read_pairs, config)
            reading["catalogue"] = None
            columns = read_pairs(**reading).columns
            kinds = {role: column.kind for role, column in zip(ROLES, columns, strict=True)}
    classes = (modality_of(kinds[role]).encoder_class for role in roles)
    return any(getattr(one, "trains_by_rows", False) for one in classes)


def _has_large_table(config: DictConfig) -> bool:
    """Histories and features imply one, and any other tower must name it."""
    is_named = any(_trains_by_rows(config[group].get("_target_")) for group in TOWERS)
    return bool(is_named or config.data.history or config.data.features)


def _trains_by_rows(target: str | None) -> bool:
    """Of a class of encoders, or of the class that a function is annotated to return."""
    # A wrong target is told when the encoder is built.
    with suppress(ImportError, AttributeError, NameError, ValueError):
        builder = resolve_name(target or "")
        made = get_type_hints(builder).get("return") if inspect.isfunction(builder) else builder
        return getattr(made, "trains_by_rows", False) is True
    return False


def _name_of_both_towers(config: DictConfig) -> str | None:
    """The Hugging Face model that both towers name, where one may name it through `encoder`."""
    if config.init_from:
        return None
    groups = [config[name] if "_target_" in config[name] else config.encoder for name in TOWERS]
    names = {
        OmegaConf.select(group, "name") if group.get("pretrained") else None for group in groups
    }
    is_hub = all("transformers" in group.get("_target_", "") for group in groups)
    return names.pop() if is_hub and len(names) == 1 else None
