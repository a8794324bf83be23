"""From overrides to a job, by way of Hydra.

Each job is composed twice. A draft shows the data and the start, from which the recipe chooses the
parts. The second composition has those parts, and takes the overrides that adjust them.

`@hydra.main` is not used: it owns the argument parser and the exit status, searches the user's
configs last, and fails on Python 3.14.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.building.build import import_plugins
from contrastive.cli.config import layers
from contrastive.cli.config.checks import plain_errors, unknown_key, unread_keys
from contrastive.cli.config.implied import (
    data_of_run,
    mined_overrides,
    model_overrides,
    reads_data_of_run,
)
from contrastive.cli.config.layers import File
from contrastive.cli.config.overrides import Settings, for_hydra, key_of, leaves, value_of
from contrastive.cli.help import CONF, options_of
from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.modality import Modality, modalities, modality_of
from contrastive.recipe import BASE, COMMAND_LINE, Facts, Recipe, stacked
from contrastive.runs.migrate import migrate_settings
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.allocator import tune_allocator

RECIPE_CONFIG = "_recipe"  # which train.yaml includes
PARTS = ("head", "optimizer", "encoder", "augment")  # the groups that a recipe chooses
PER_TOWER = ("image_size", "pooling")  # the recipe's are for `encoder`
FROM_RUN, FROM_MODEL, FROM_KIND = "the run in checkpoint=", "model=", "the kind"
FROM_MINING = "the source of the mined pairs"
WITH_POSITIVES = "_with_positives"


@dataclass
class Composition:
    """Hydra's config, and the files that it came from."""

    config: DictConfig
    files: list[File]
    has_recipe: bool  # a run's own config.yaml has none, since all in it is settled


@dataclass
class Plan:
    """What is known of a job before its last composition."""

    typed: list[str]  # as Hydra reads them
    implied: dict[str, list[str]] = field(default_factory=dict)  # overrides, by what implies them
    kind: Modality = field(default_factory=Modality)  # of single items
    facts: Facts = field(default_factory=Facts)  # of the draft, and then of the job
    recipe: Recipe = field(default_factory=Recipe)
    data_error: UserError | None = None  # why the kind is a guess

    @property
    def words(self) -> list[str]:
        return [*(word for words in self.implied.values() for word in words), *self.typed]


class Configurator:
    """Composes the config of one command, from the user's folders and then the built-in one."""

    def __init__(
        self,
        command: str,
        program: Sequence[str],
        config_dir: str | None = None,
        config_path: str | None = None,
        config_name: str | None = None,
    ) -> None:
        self.command, self.program = command, list(program)
        self.config_name = config_name or command
        self.choices: dict[str, str] = {}  # those behind a run's own config.yaml
        self.folders: list[Path] = []
        for flag, name in (("--config-path", config_path), ("--config-dir", config_dir)):
            if name is not None:
                self.folders.append(Path(name).expanduser().resolve())
                self.program += [flag, name]
                if not self.folders[-1].is_dir():
                    raise UserError(f"There is no folder {name}. Correct {flag}.")
        if config_name:
            self.program += ["--config-name", config_name]
        if self.folders and Path(self.config_name).stem == "config":
            self.choices = RunFolder(self.folders[0]).read_summary().get("choices", {})
        self._importable = [str(path) for path in (Path.cwd(), *self.folders)]
        self.prepare_process()

    def prepare_process(self) -> None:
        """Called again in each process that a launcher starts."""
        tune_allocator(for_training=self.command in ("train", "finetune"))
        # So that a _target_ can name a module of the user's that is not installed.
        sys.path += [path for path in self._importable if path not in sys.path]
        version.setbase("1.3")  # or a job would change the working folder
        setup_globals()
        OmegaConf.register_new_resolver("default", layers.signature_default, replace=True)
        for resolver in (layers.linear_scaling, layers.warmup_epochs):
            OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)
        _register_towers()

    def search_path(self) -> ConfigSearchPath:
        search_path = create_config_search_path(str(CONF))
        for folder in self.folders:
            search_path.prepend("user", f"file://{folder}", SearchPathQuery(provider="main"))
        return search_path

    def job(self, overrides: Sequence[str]) -> Job:
        """The job that these overrides describe. It is neither checked nor given a folder."""
        plan = self.plan(for_hydra(overrides))
        return self.job_from(self.composed(plan), plan, overrides)

    def plan(self, typed: Sequence[str], from_run: Sequence[str] | None = None) -> Plan:
        """Find what a saved run, the kind of the data and a published model imply.

        Args:
            from_run: the data of a sweep's first run, which holds for all its jobs.
        """
        with plain_errors():
            plan = Plan(list(typed))
            if self.command == "density":
                return plan
            if from_run is None and reads_data_of_run(self.command, typed):
                from_run = for_hydra(data_of_run(typed))
            plan.implied[FROM_RUN] = list(from_run or ())
            named = self._take_named_kind(plan)
            draft = self._compose(list(map(_forced, plan.words)), plan.recipe)
            if not draft.has_recipe:
                return plan
            with _resolving(draft.config):
                plan.implied[FROM_MINING] = for_hydra(mined_overrides(draft.config, typed))
            if plan.implied[FROM_MINING]:
                draft = self._compose(list(map(_forced, plan.words)), plan.recipe)
            with _resolving(config := draft.config):
                facts = plan.facts = layers.facts_of(self.command, config)
                if not facts.pairs:
                    self._find_kind(plan, config, named, facts.positives)
                elif self.command == "train" and not (facts.sparse or facts.published):
                    facts = plan.facts = replace(facts, sparse=layers.gets_large_table(config))
                presets = layers.layers_of(
                    facts, plan.kind, draft.files, _typed_recipe(plan, draft)
                )
                plan.recipe = stacked(presets)
                if config.model is not None:
                    words = model_overrides(self.command, config, plan.words, facts.scored)
                    plan.implied[FROM_MODEL] = list(words)
            return plan

    def composed(self, plan: Plan) -> Composition:
        with plain_errors():
            try:
                return self._compose(plan.words, plan.recipe)
            except UserError:
                if plan.data_error:  # the key may well be one of the true kind's parts
                    raise plan.data_error from None
                raise

    def job_from(self, composition: Composition, plan: Plan, overrides: Sequence[str]) -> Job:
        """The job needs Hydra no more. `overrides` are what its command will show."""
        config, files = composition.config, composition.files
        with plain_errors(), _resolving(config):
            import_plugins(config)
            stack = _apply_recipe(self.command, composition, plan) if composition.has_recipe else {}
            written: Any = OmegaConf.to_container(config)
            of_hydra = written.pop("hydra")
            written = migrate_settings(written)  # it may be an old run's config.yaml
            settings = OmegaConf.create(written)
            for key, value in leaves(written):
                if re.search(r"\$\{(hydra|now|default)[:.]", str(value)):
                    found = OmegaConf.select(config, key)
                    is_node = OmegaConf.is_config(found)
                    found = OmegaConf.to_container(found, resolve=True) if is_node else found
                    OmegaConf.update(settings, key, found, merge=False)
            OmegaConf.set_struct(settings, True)

        name = self.command
        if name == "train" and not composition.has_recipe and "labels_per_class" in written:
            name = "finetune"
        chosen = config.hydra.runtime.choices.items()
        choices = {group: option for group, option in chosen if option and "hydra/" not in group}
        overridden = {key_of(word): why for why, words in plan.implied.items() for word in words}
        typed = [key_of(word) for word in plan.typed if not word.startswith("~")]
        overridden |= dict.fromkeys(typed, COMMAND_LINE)
        declared = {key for file in files for key, _ in leaves(file.settings)}
        of_user = {key for file in files if file.is_users for key, _ in leaves(file.settings)}
        with plain_errors():
            kind = plan.kind if composition.has_recipe else _recorded_kind(settings)
            unread = unread_keys(name, settings, written | {"hydra": of_hydra}, kind, declared)
        origins = layers.origins_of(written, files, stack, overridden)
        return Job(
            name,
            settings,
            list(overrides),
            self.program,
            self.choices | choices,
            recipe=layers.recipe_name(stack, origins, unread),
            facts=plan.facts,
            typed=typed,
            implied=[key for key in overridden if key not in typed],
            in_users_files=sorted(of_user),
            origins=origins,
            unread=unread,
            is_repeated=not composition.has_recipe and name != "density",
        )

    def _take_named_kind(self, plan: Plan) -> str | None:
        """`modality=KIND` without a file of the user's asks only for that kind's layers."""
        name = str(value_of("modality", plan.typed))
        is_kind = name.removesuffix(WITH_POSITIVES) in [kind.name for kind in modalities()]
        if not is_kind or self._has_modality(name):
            return None
        plan.typed = [word for word in plan.typed if key_of(word) != "modality"]
        return name.removesuffix(WITH_POSITIVES)

    def _find_kind(
        self, plan: Plan, config: DictConfig, named: str | None, has_positives: bool
    ) -> None:
        try:
            plan.kind = modality_of(named) if named else layers.kind_of_data(config)
        except UserError as error:  # the job will tell, unless it only prints its config
            plan.kind, plan.data_error = layers.likeliest_kind(config), error
        if config.hydra.runtime.choices.get("modality") is None:
            names = [plan.kind.name + WITH_POSITIVES] if has_positives else []
            files = list(filter(self._has_modality, [*names, plan.kind.name]))
            plan.implied[FROM_KIND] = [f"modality={name}" for name in files[:1]]

    def _has_modality(self, name: str) -> bool:
        return any((folder / "modality" / f"{name}.yaml").is_file() for folder in self.folders)

    def _compose(self, words: Sequence[str], recipe: Recipe) -> Composition:
        store_recipe(recipe)
        loader = _Loader(self.search_path())
        try:
            config = loader.load_configuration(self.config_name, list(words), RunMode.RUN)
        except ConfigCompositionException as error:
            key = re.match(r"Could not override '([^']+)'\.\nTo append", str(error))
            if not key or key[1] not in map(key_of, words):
                raise
            others = [word for word in words if key_of(word) != key[1]]
            raise unknown_key(key[1], self._compose(others, recipe).config) from error
        return Composition(config, loader.files, loader.has_recipe)


def store_recipe(recipe: Recipe) -> None:
    """Make this recipe the lowest layer of the next composition."""
    defaults = [{group: getattr(recipe, group)} for group in PARTS]
    node = {"defaults": [*defaults, "_self_"], "recipe": asdict(recipe)}
    ConfigStore.instance().store(RECIPE_CONFIG, node)


class _Loader(ConfigLoaderImpl):
    """Notes each file that it merges, lowest first."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.files: list[File] = []
        self.has_recipe = False

    def _load_single_config(self, default: ResultDefault, repo: Any) -> ConfigResult:
        loaded = super()._load_single_config(default, repo)
        group, _, option = str(default.config_path).rpartition("/")
        is_users = loaded.provider not in ("main", "hydra", "schema", None)
        if option == RECIPE_CONFIG:
            self.has_recipe = True
        elif is_users or not group.startswith("hydra"):
            name = f"{group}={option}" if group and option[0] != "_" else BASE
            name = f"{Path(option).stem}.yaml" if is_users and not group else name
            settings: Any = OmegaConf.to_container(loaded.config)
            self.files.append(File(name, settings, is_users))
        return loaded


@contextmanager
def _resolving(config: DictConfig) -> Iterator[None]:
    """Meanwhile the `hydra:` resolvers read this config, unless Hydra is running a job."""
    if HydraConfig.initialized():
        yield
        return
    HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        OmegaConf.set_readonly(config.hydra, False)
        HydraConfig.instance().cfg = None


def _apply_recipe(command: str, composition: Composition, plan: Plan) -> dict[str, Recipe]:
    """Put the recipe of the composed parts under `recipe`, and return its layers."""
    config = composition.config
    facts = layers.with_published_scale(layers.facts_of(command, config), config)
    is_sparse = facts.sparse or plan.facts.sparse
    facts = plan.facts = replace(facts, has_encoder=plan.facts.has_encoder, sparse=is_sparse)
    stack = layers.layers_of(facts, plan.kind, composition.files, _typed_recipe(plan, composition))
    config.recipe.update(asdict(stacked(stack)))
    return stack


def _typed_recipe(plan: Plan, composition: Composition) -> Settings:
    names = {key.split(".")[1] for key in map(key_of, plan.typed) if key.startswith("recipe.")}
    values: Any = OmegaConf.to_container(composition.config.recipe)
    return {name: values[name] for name in names & values.keys()}


def _recorded_kind(settings: DictConfig) -> Modality:
    return modality_of(str(OmegaConf.select(settings, "data.kind")))


def _forced(word: str) -> str:
    """For a draft, which may lack the part that the key belongs to."""
    key = key_of(word)
    is_of_part = "." in key and not re.search(r"^(data|hydra)\.|[@/]", key)
    return f"++{key}={word.partition('=')[2] or 'null'}" if is_of_part else word


@cache
def _register_towers() -> None:
    """Every option of `encoder` is also one of `query_encoder` and of `key_encoder`."""
    for option in options_of("encoder"):
        settings = _encoder_settings(option)
        settings |= {key: "auto" for key in PER_TOWER if key in settings}
        for group in layers.TOWERS:
            ConfigStore.instance().store(option, settings, group)


def _encoder_settings(option: str) -> Settings:
    file: Any = OmegaConf.to_container(OmegaConf.load(CONF / "encoder" / f"{option}.yaml"))
    listed = (name for name in file.get("defaults", []) if isinstance(name, str))
    parents = [name.partition("@")[0] for name in listed if name != "_self_"]
    parts = [*map(_encoder_settings, parents), file.get("encoder", file)]
    return {key: value for part in parts for key, value in part.items()}
