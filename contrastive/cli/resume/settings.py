"""The settings that a continued run has, and the changes that would make it another run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from omegaconf import OmegaConf

from contrastive.cli.config.checks import ENCODERS, unread_keys
from contrastive.cli.config.overrides import Settings, is_under, leaves
from contrastive.cli.help import CONF
from contrastive.cli.job import Job, escaped
from contrastive.cli.resume.places import INPUTS, MODELS, Places, match_inputs
from contrastive.cli.resume.saved import SavedRun, kept_starts
from contrastive.cli.resume.trust import foreign_code, refuse_code, targets_in
from contrastive.data.notices import some
from contrastive.data.prepare import Data
from contrastive.data.splits.recorded import read_record
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.recipe import COMMAND_LINE
from contrastive.runs.migrate import FINE_TUNING
from contrastive.runtime.terminal import say

FIXED_GROUPS = (
    *("experiment", "method", "head", "noise", "optimizer", "data", "augment"),
    *ENCODERS,
)
# How one sitting is run and watched. These follow the command that resumes.
SITTING = (
    *("run_dir", "resume", "objective", "checkpoint_minutes", "plugins", "trainer"),
    *("logger", "callbacks", "monitor", "evaluation", "head.tile_size", "head.fused"),
    *("data.workers", "data.max_unreadable", "data.cache", "data.cache_dir"),
    "data.source.cache_dir",
)
# Where and how the data is read. These may change, since what is read is checked.
READING = (
    *(
        f"{section}.{key}"
        for section in ("data", "data.source")
        for key in ("root", "image_dir", "encoding", "unknown_labels", "kind")
    ),
    *("data.query_kind", "data.key_kind", "recorded_splits"),
)
# The exceptions under `trainer`, which change what is learned.
BINDING = (
    *("trainer.accumulate_grad_batches", "trainer.limit_train_batches", "trainer.overfit_batches"),
    *("trainer.gradient_clip_val", "trainer.gradient_clip_algorithm", "trainer.sync_batchnorm"),
)
# These may change, and the user is told what follows.
ROUNDING = (
    *("trainer.precision", "trainer.benchmark", "trainer.deterministic"),
    *("micro_batch_size", "compile", "tf32"),
)


def continued(job: Job, saved: SavedRun) -> Job:
    """The job with the run's recorded settings, but for this sitting's and those that it names."""
    record, folder, now = saved.record, job.folder(), job.settings()
    groups = set(job.typed) - set(ENCODERS if _start_of(record["settings"]) else ())
    check_same_parts(record["choices"], {group: job.choices.get(group) for group in groups})

    named = [key for key, layer in job.origins.items() if layer == COMMAND_LINE]
    # An earlier release's run does not answer to today's files: their parents may have changed.
    named += [key for key in job.in_users_files if not record.get("is_old") or _is_free(key)]
    named = [key for key in named if key not in job.unread]
    if any(is_under(key, "augment.steps") for key in job.in_users_files if key in named):
        named.append("augment.steps")  # their order counts too
    if record["asked"].get("trainer.precision") == "auto":  # the device may be another
        named.append("trainer.precision")

    places = Places(folder.path, record)
    before = places.followed(recorded := record["settings"])
    present = dict(leaves(before))

    today, asked = dict(leaves(now)), record["asked"]

    def is_new(key: str) -> bool:
        is_settled = key in asked or key not in job.typed
        if today.get(key) == "auto" and key in present and is_settled and not _is_free(key):
            return False  # the run knows what it came to
        is_of_sitting = _is_free(key) and is_under(key, *SITTING) and key != "trainer"
        return key in named or (is_of_sitting and (key in present or not is_under(key, "head")))

    settings = _merged(before, now, is_new)
    match_inputs(recorded, before, settings)
    record["settings"] = before
    known = targets_in([CONF])
    refuse_code(folder, sorted({*foreign_code(settings, known)} - {*foreign_code(now, known)}))

    kept = [
        f"{key}={value}"
        for key, value in leaves(settings)
        if today.get(key, value) not in (value, "auto", asked.get(key, value))
        and key.rpartition(".")[2] not in INPUTS + MODELS
        and key not in job.unread
    ]
    if kept:
        say(f"Notice: this run keeps its own {', '.join(kept)}.")
    config = OmegaConf.create(escaped(settings), flags={"struct": True})
    command = "finetune" if "labels_per_class" in settings else "train"
    kind = modality_of(str(settings["data"].get("kind")))
    choices = {group: option for group, option in record["choices"].items() if not _is_free(group)}
    return replace(
        job,
        config=config,
        # A precision that the run keeps must not be recorded as `auto`.
        asked={k: v for k, v in job.asked.items() if k != "trainer.precision" or k in named},
        recipe=record.get("recipe", ""),
        choices=choices | {group: one for group, one in job.choices.items() if _is_free(group)},
        implied=[*job.implied, *(["encoder"] if "_target_" in settings.get("encoder", {}) else [])],
        unread=unread_keys(command, config, settings, kind, dict(leaves(settings))),
        start=next(map(str, kept_starts(folder)), None),
    )


def check_same_run(saved: SavedRun, job: Job, data: Data) -> None:
    """Refuse, by name, what would make it another run."""
    if shards := data.table.samples:
        _check_same_shards(saved.record.get("shards", shards.digests), shards.digests)
    changes = [
        f"{key} was {was} and is now {now}"
        for key, was, now in _changes(saved, job)
        if key not in ("epochs", *ROUNDING)
    ]
    earlier = saved.record["settings"]
    if not changes and _step_names(earlier) != _step_names(job.settings()):
        changes.append(f"augment.steps were in the order {', '.join(_step_names(earlier))}")
    if job.config.epochs < earlier["epochs"]:
        changes.append(f"epochs was {earlier['epochs']} and can only be raised")
    if changes:
        raise UserError(
            "Cannot resume, because settings that affect training have changed: "
            f"{'; '.join(changes)}. Restore the settings, or start a new run_dir from this encoder "
            "with init_from."
        )
    is_same = saved.record["data_fingerprint"] == data.fingerprint
    if not is_same and saved.record.get("has_other_checksums"):
        is_same = _outline(read_record(job.folder().path) or {}) == _outline(data.record())
    if not is_same:
        raise UserError(
            "Cannot resume, because the data has changed: the items under data.root, their "
            "labels or their splits. Restore them, or start a new run_dir with init_from."
        )


def check_same_parts(recorded: Mapping[str, str], typed: Mapping[str, str | None]) -> None:
    for group in FIXED_GROUPS:
        if group in typed and typed[group] != recorded.get(group):
            raise UserError(
                f"Cannot resume: a run keeps its own {group}, which was {recorded.get(group)} and "
                f"is now {typed[group]}. Drop {group}=, or start a new run from this one with "
                "`contrastive train init_from=RUN`."
            )


def notices(saved: SavedRun, job: Job, ranks: int) -> Iterator[str]:
    """What follows from the changes that are accepted."""
    yield from saved.corrections
    for key, was, now in _changes(saved, job):
        follows = "so the run will not end with exactly the weights of an uninterrupted one."
        if key == "epochs":
            follows = (
                "so the schedules are stretched: the learning rate jumps, and the result is not "
                f"that of a run begun with {now}."
            )
        yield f"{key} goes from {was} to {now}, {follows}"
    if ranks != saved.record["ranks"]:
        yield (
            f"The number of devices goes from {saved.record['ranks']} to {ranks}. batch_size is "
            "per device, so the global batch size, the number of negatives and the remaining steps "
            "change. The learning rate does not."
        )


def _outline(record: Mapping[str, Any]) -> list[object]:
    """What splits.json says of the data, apart from its content."""
    members = [split.get("members") for split in record.get("splits", {}).values()]
    return [record.get("rows"), record.get("classes"), sorted(record.get("skipped", ())), members]


def _check_same_shards(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Refuse shards that differ, by name. They may have been renamed."""
    if list(before.values()) != list(now.values()):
        old, new = set(before.values()), set(now.values())
        differing = [name for name, digest in before.items() if digest not in new]
        differing += [name for name, digest in now.items() if digest not in old]
        raise UserError(
            "Cannot resume, because these shards have changed, are new or are missing: "
            f"{some(sorted(set(differing or now)))}. Restore them, or start a new run_dir with "
            "init_from."
        )


def _changes(saved: SavedRun, job: Job) -> Iterator[tuple[str, object, object]]:
    """Each setting that decides what is learned and differs, with its earlier and present value.

    A value that was asked for, such as `auto`, equals the one that it came to.
    """
    before, now = _fixed(saved.record["settings"]), _fixed(job.settings())
    for key in before | now:
        was, value = before.get(key), now.get(key)
        were, are = [was, saved.record["asked"].get(key, was)], [value, job.asked.get(key, value)]
        if key in ROUNDING:
            were, are = were[:1], are[:1]
        is_same = any(_ordered(one) == _ordered(other) for one in were for other in are)
        group, _, name = key.partition(".")
        is_of_start = group in ENCODERS and group in job.asked and name not in FINE_TUNING
        if not (is_same or is_of_start or job.ignores(key)):
            yield key, was, value


def _fixed(settings: Settings) -> dict[str, Any]:
    """The settings that decide what is learned."""
    return {key: value for key, value in leaves(settings) if not _is_free(key)}


def _is_free(key: str) -> bool:
    return is_under(key, *SITTING, *READING) and key not in BINDING + ROUNDING


def _start_of(settings: Settings) -> str | None:
    return settings.get("checkpoint") or settings.get("init_from")


def _merged(
    before: Settings, now: Settings, is_new: Callable[[str], bool], at: str = ""
) -> Settings:
    """The settings `before`, but for the dotted keys that are taken from `now`."""
    settings: Settings = {}
    for name in {**before, **now}:
        was, value = before.get(name, {}), now.get(name)
        if is_new(key := f"{at}{name}"):
            settings |= {name: value} if name in now else {}
        elif isinstance(was, dict) and isinstance(value, dict):
            inner = _merged(was, value, is_new, f"{key}.")
            settings |= {name: inner} if inner or name in before else {}
        elif name in before:
            settings[name] = was
    return settings


def _step_names(settings: Settings) -> list[str]:
    """The names of the augmentations, in the order in which they run."""
    views = settings.get("augment") or {}
    kinds = ("steps", "small_steps")
    return [name for kind in kinds for name, step in (views.get(kind) or {}).items() if step]


def _ordered(value: object) -> object:
    """Lists such as `augment.per_view` hold mappings whose order counts."""
    if isinstance(value, list):
        return [list(item.items()) if isinstance(item, dict) else item for item in value]
    return value
