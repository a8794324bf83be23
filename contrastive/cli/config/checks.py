"""Refusing a setting that does not exist, or that the command would not read."""

import difflib
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from contrastive.cli.config.layers import RECIPE_KEYS, TOWERS, references
from contrastive.cli.config.overrides import Settings, is_under, key_of, leaves
from contrastive.cli.help import COMMANDS, MORE_PROBES
from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.modality import Modality, modalities
from contrastive.runs.run_folder import RunFolder

SYNONYMS = {
    "learning_rate": "lr",
    "max_epochs": "epochs",
    "num_workers": "workers",
    "gpus": "devices",
}
LISTING = "`--explain` lists the settings"
ENCODERS = ("encoder", *TOWERS)
# Each passes any key on.
OPEN = (
    "trainer",
    "logger",
    "callbacks",
    "method",
    "data.columns",
    *ENCODERS,
)
SPLITTING = ("data.test_fraction", "data.validation_fraction", "data.split_seed", "data.subset")
FITTING_A_DENSITY = (
    *("energy", "density_noise", "k", "whiten", "dimensions", "polar", "held_out"),
    *("batch_size", "lr", "max_steps", "patience", "seed"),
)
PROJECTOR_SHAPE = ("out_width", "batch_norm", "final_batch_norm", "standardize")
NO_READER = "nothing reads it"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Hydra's errors in a few words."""
    try:
        yield
    except MissingConfigException as error:
        options = [option for option in error.options or [] if not option.startswith("_")]
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        remedy = f"Choose from {', '.join(options)}." if options else "See --help."
        if group in ("hydra/launcher", "hydra/sweeper"):
            plugin = f"hydra-{option.partition('_')[0]}-{group.removeprefix('hydra/')}"
            remedy += f" Others are plugins, as in: pip install {plugin}"
        raise UserError(f"There is no {group or 'config'} named {option!r}. {remedy}") from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot parse {error.override}. Write KEY=VALUE, with special characters in quotes."
        ) from error
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} needs a value. Add {error.full_key}=...") from error
    except (HydraException, OmegaConfBaseException) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = "Add -m to sweep over the values" if "Ambiguous value" in reason else LISTING
        raise UserError(f"{reason}. {remedy}.") from error


def unknown_key(key: str, config: DictConfig) -> UserError:
    if key in ("data.query", "data.key"):
        return UserError(f"{key} names a column of a table of pairs. Use it with data=pairs.")
    if key in ("data.input", "data.within"):
        return UserError(f"{key} is about the columns of a table. Use it with data=table.")
    settings: Any = OmegaConf.to_container(config)
    if settings.get("teacher") is None:  # then its keys would be refused in turn
        settings.pop("distillation", None)
    if meant := _near_keys(key, (name for name, _ in leaves(settings))):
        return UserError(f"There is no setting {key!r}. Did you mean {' or '.join(meant)}?")
    return UserError(f"There is no setting {key!r}. {LISTING}; a part's new one needs a + first.")


def unread_keys(
    command: str, config: DictConfig, written: Settings, kind: Modality, declared: Collection[str]
) -> dict[str, str]:
    """Each dotted key that the job will not read, with the reason.

    Args:
        written: the config with its interpolations unresolved, and with Hydra's own node.
        kind: that of the single items, if it is known.
        declared: the keys that the composed files have. Any other was added with a +.
    """
    raw, reads = dict(leaves(written)), COMMANDS[command].reads.split()
    idle = dict(_idle(command, config, kind))
    built = [key.removesuffix("._target_") for key in raw if key.endswith("._target_")]
    takers = [*OPEN, *built, *(f"data.{option}" for option in kind.options)]

    def reason(key: str) -> str | None:
        if is_under(key, "recipe"):
            return "none of the chosen parts reads it" if key[7:] in RECIPE_KEYS else NO_READER
        if not is_under(key, "hydra", *reads):
            is_known = key.partition(".")[0] in _read_by_any_command()
            return f"`contrastive {command}` does not read it" if is_known else NO_READER
        if why := next((why for prefix, why in idle.items() if is_under(key, prefix)), None):
            return why
        is_new = "." in key and key not in declared and not is_under(key, "hydra", *takers)
        return NO_READER if is_new else None

    unread = {key: why for key in raw if (why := reason(key))}
    if OmegaConf.select(config, "data.image_size") == "auto" and "data.image_size" not in unread:
        for key in ("recipe.photo_size", "recipe.photo_zoom"):  # which no interpolation reads
            unread.pop(key, None)
    readers = [key for key in raw if key not in unread]
    while readers:
        reader = readers.pop()
        for target in references(reader, raw[reader]):
            found = [k for k in unread if is_under(k, target) or is_under(target, k)]
            found = [key for key in found if not is_under(key, *idle)]
            readers += found
            unread = {key: why for key, why in unread.items() if key not in found}
    nce, usual = "recipe.nce_temperature", "recipe.temperature"
    if nce in raw and nce not in unread and raw[nce] == raw[usual]:
        unread.pop(usual, None)  # which has set it
    return unread


def unread_settings(job: Job) -> dict[str, str]:
    """What the user gave and the job will not read, each with a message.

    A file may serve several commands and parts, so only its unknown keys count.
    """
    found = {}
    for typed in job.typed:
        keys = [key for key in job.origins if is_under(key, typed) or is_under(typed, key)]
        if keys and all(key in job.unread for key in keys):
            found[typed] = job.unread[keys[0]]
    if not job.is_repeated:
        unknown = (key for key in job.in_users_files if job.unread.get(key) == NO_READER)
        found |= dict.fromkeys(unknown, NO_READER)
    known = [key for key in job.origins if key not in job.unread or key[7:] in RECIPE_KEYS]
    messages = {}
    for key, why in found.items():
        meant = _near_keys(key, known) if why == NO_READER or "." not in key else []
        remedy = f"Did you mean {' or '.join(meant)}?" if meant else f"Drop it. {LISTING}."
        messages[key] = f"{key} would have no effect: {why}. {remedy}"
    return messages


def keys_of_first_command(folders: Iterable[Path]) -> set[str]:
    """The keys that the runs in these folders began with. Their release may have let any pass."""
    commands = (RunFolder(folder).read_summary().get("command", "") for folder in folders)
    return {key_of(word) for command in commands for word in shlex.split(command)}


def _idle(command: str, config: DictConfig, kind: Modality) -> Iterator[tuple[str, str]]:
    """The keys and sections that the command reads in general, but not with these settings."""

    def because(why: str, *keys: str) -> Iterator[tuple[str, str]]:
        return ((key, why) for key in keys)

    if command == "density":
        if config.model is not None:
            yield from because("the density in model= is fitted already", *FITTING_A_DENSITY)
        return
    if "query" in config.data:
        yield from because("it is for single items, not pairs", "samples_per_class", "data.kind")
        yield from because("each query has its key", "data.positives", "neighbours")
        if command in ("train", "evaluate"):
            yield from because("pairs have no probe", *MORE_PROBES.split())
        if command == "evaluate":
            yield from because("pairs have no probe", "augment", "evaluation.suspect_labels")
    else:
        yield from because("it is for pairs", "evaluation.answers_removed", "distillation.weight")
        if command == "evaluate":
            yield "widths", "it is for pairs"
        if type(kind) is not Modality and command not in ("search", "export"):
            for option in {name for other in modalities() for name in other.options}:
                if option not in kind.options:
                    yield f"data.{option}", f"the data holds {kind.plural}"
    has_baselines = command != "finetune" and (command != "evaluate" or "query" not in config.data)
    if not has_baselines and OmegaConf.select(config, "evaluation.baselines"):
        yield "evaluation.baselines", f"`contrastive {command}` has no untrained baseline here"
    if command == "train":
        if config.teacher is None:
            yield "distillation", "there is no teacher"
        if str(config.noise.get("_target_")) == "contrastive.noise.InBatch":
            yield "noise.size", "in-batch noise is as large as the batch"
        if OmegaConf.select(config, "projector.hidden", default=()) is None:
            yield from because(
                "there is no projector", *(f"projector.{key}" for key in PROJECTOR_SHAPE)
            )
    if command not in ("train", "finetune"):
        tuning = (f"{group}.{key}" for group in ENCODERS for key in ("freeze", "lr_scale"))
        yield from because("nothing is trained", *tuning)
    starts = ("init_from", "teacher") if command == "train" else ("checkpoint",)
    if all(config.get(key) is None for key in starts):
        yield "recorded_splits", "there is no run to take splits from"
    if command in ("embed", "predict", "recommend"):
        yield from because(f"`contrastive {command}` takes the rows of all splits", *SPLITTING)
    is_used_as_saved = command == "predict" or (command == "export" and config.pca is None)
    if is_used_as_saved and config.checkpoint is not None:
        yield "data.image_size", "the saved encoder has its own"
    if command == "predict" and config.classes is None:
        yield "template", "it is for the names in classes="
    if command == "export" and config.pca is None:
        reading = (f"data.{key}" for key in config.data if key != "image_size")
        yield from because("only pca= reads data", *reading, "recorded_splits")


def _read_by_any_command() -> set[str]:
    return {key.partition(".")[0] for one in COMMANDS.values() for key in one.reads.split()}


def _near_keys(key: str, keys: Iterable[str]) -> list[str]:
    """Settings that end as `key` does, or else the one that is spelled most like it."""
    hidden = ("hydra",) if is_under(key, "recipe") else ("hydra", "recipe")
    known = [name for name in keys if not is_under(name, *hidden)]
    last = key.rpartition(".")[2].lower().replace("-", "_")
    last = SYNONYMS.get(last, last)
    if last in known:
        return [last]
    same = [name for name in known if name.endswith(f".{last}") and name.count(".") == 1]
    return same[:3] or difflib.get_close_matches(key, known, n=1, cutoff=0.85)
