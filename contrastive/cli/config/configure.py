"""From overrides to a job, by way of Hydra.

`@hydra.main` is not used: it owns the argument parser and the exit status, searches the user's
configs last, and fails on Python 3.14.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.config_errors import plain_errors, unknown_key, warn_of_near_misses
from contrastive.cli.config.defaults import add_pretrained_recipe, modality_options, register_towers
from contrastive.cli.config.overrides import fits_pca, for_hydra, key_of, leaves
from contrastive.cli.help import CONF
from contrastive.cli.job import Job
from contrastive.errors import UserError
from contrastive.runs.migrate import migrate_settings
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.allocator import tune_allocator

ON_A_RUNS_DATA = ("probe", "finetune", "embed", "predict", "recommend", "evaluate", "mine")
ABOUT_DATA = re.compile(r"data(\..*)?|experiment|plugins")
GROUPS = ("data", "experiment", "modality", "encoder", "query_encoder", "key_encoder")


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
        self.folders: list[Path] = []
        for flag, name in (("--config-path", config_path), ("--config-dir", config_dir)):
            if name is not None:
                self.folders.append(Path(name).expanduser().resolve())
                self.program += [flag, name]
                if not self.folders[-1].is_dir():
                    raise UserError(f"There is no folder {name}. Correct {flag}.")
        self.program += ["--config-name", config_name] if config_name else []
        self._importable = [str(path) for path in (Path.cwd(), *self.folders)]
        self.prepare_process()

    def prepare_process(self) -> None:
        """Called again in each process that a launcher starts."""
        tune_allocator(for_training=self.command in ("train", "finetune"))
        # So that a _target_ can name a module of the user's that is not installed.
        sys.path += [path for path in self._importable if path not in sys.path]

    @contextmanager
    def hydra(self) -> Iterator[Hydra]:
        """Hydra, with its errors put in a few words."""
        version.setbase("1.3")  # or a job would change the working folder
        register_towers()
        search_path = create_config_search_path(str(CONF))
        for folder in self.folders:
            search_path.prepend("user", f"file://{folder}", SearchPathQuery(provider="main"))
        try:
            with plain_errors():
                yield Hydra.create_main_hydra2("contrastive", search_path)
        finally:
            GlobalHydra.instance().clear()
            HydraConfig.instance().cfg = None

    def completed(self, overrides: Sequence[str], sweeping: bool = False) -> Sequence[str]:
        """The overrides, with those that a saved run and the kind of the data imply."""
        if {"data.query", "data.key"} & set(map(key_of, overrides)):  # data=pairs reads shards too
            overrides = ["data=pairs" if text == "data=shards" else text for text in overrides]
        if self.command in ON_A_RUNS_DATA or fits_pca(overrides):
            from contrastive.cli.config.inherited import with_data_of_run  # it loads torch

            overrides = with_data_of_run(overrides, sweeping)
        overrides = [*self._modality(overrides, sweeping), *overrides]
        overrides = [*_scored_head(overrides), *overrides]
        return [*self._model(overrides, sweeping), *overrides]

    def _model(self, overrides: Sequence[str], sweeping: bool) -> list[str]:
        """What `model=` comes to, which an experiment may set too."""
        given = {key_of(text): text.partition("=")[2].strip("'\"") for text in overrides}
        if self.command == "density" or not (
            self.folders or given.keys() & {"model", "experiment"}
        ):
            return []
        with self.hydra() as hydra:
            config = self.compose(hydra, [t for t in overrides if key_of(t) in GROUPS], sweeping)
            name = given["model"] if "model" in given else config.get("model")
            if name in (None, "null"):
                return []
            starts = [
                key for key in ("checkpoint", "init_from") if given.get(key, "null") != "null"
            ]
            if starts and ("model" in given or starts[0] == "checkpoint"):
                raise UserError(f"model= and {starts[0]}= both name a start. Drop one.")
            from contrastive.cli.config.published import model_overrides  # it loads torch

            return list(model_overrides(self.command, name, config, overrides))

    def _modality(self, overrides: Sequence[str], sweeping: bool) -> list[str]:
        """The kind's own defaults. They come first, so that other overrides can adjust them."""
        keys = set(map(key_of, overrides))
        if "modality" in keys or not (self.folders or "data.root" in keys):
            return []
        about_data = [text for text in overrides if ABOUT_DATA.fullmatch(key_of(text))]
        with suppress(UserError), self.hydra() as hydra:  # the job itself will tell
            config = self.compose(hydra, about_data, sweeping)
            is_open = config.hydra.runtime.choices.get("modality", "") is None
            if is_open and "kind" in config.data:
                options = hydra.config_loader.get_group_options("modality")
                found = [name for name in modality_options(config) if name in options]
                return [f"modality={name}" for name in found[:1]]
        return []

    def compose(self, hydra: Hydra, overrides: Sequence[str], sweeping: bool = False) -> DictConfig:
        """The config with its `hydra` node, which the `hydra:` resolvers can then read."""
        mode = RunMode.MULTIRUN if sweeping else RunMode.RUN
        try:
            config = hydra.compose_config(self.config_name, for_hydra(overrides, sweeping), mode)
        except ConfigCompositionException as error:
            if not (key := re.match(r"Could not override '([^']+)'\.\nTo append", str(error))):
                raise
            others = [text for text in overrides if key_of(text) != key[1]]
            if len(others) == len(overrides):
                raise
            raise unknown_key(key[1], self.compose(hydra, others, sweeping)) from error
        HydraConfig.instance().set_config(config)
        OmegaConf.set_readonly(config.hydra, None)
        return config

    def job(self, overrides: Sequence[str]) -> Job:
        overrides = self.completed(overrides)
        with self.hydra() as hydra:
            return self.job_from(self.compose(hydra, overrides), overrides)

    def job_from(self, config: DictConfig, overrides: Sequence[str]) -> Job:
        """Call it while Hydra is at work. The job needs Hydra no more."""
        raw: Any = OmegaConf.to_container(config)
        raw.pop("hydra", None)
        own = OmegaConf.create(migrate_settings(raw))  # it may be an old run's config.yaml
        for key, value in leaves(raw):
            if re.search(r"\$\{(hydra|now)[:.]", str(value)):
                found = OmegaConf.select(config, key)
                is_node = OmegaConf.is_config(found)
                found = OmegaConf.to_container(found, resolve=True) if is_node else found
                OmegaConf.update(own, key, found, merge=False)
        choices = self._choices()
        if "experiment" not in choices:
            add_pretrained_recipe(own)
        if self.command != "density" and (own.get("model") or "query_encoder" in own):
            from contrastive.cli.config.published import add_published_recipe  # it loads torch

            add_published_recipe(own)
        OmegaConf.set_struct(own, True)
        warn_of_near_misses(overrides, raw)
        return Job(self.command, own, list(overrides), self.program, choices)

    def describe(self, overrides: Sequence[str], part: str = "job", package: str = "") -> str:
        """What --cfg prints."""
        overrides = self.completed(overrides)
        with self.hydra() as hydra:
            config = self.compose(hydra, overrides)
            shown: Any = {} if part == "hydra" else self.job_from(config, overrides).settings()
            if part != "job":
                shown["hydra"] = OmegaConf.to_container(config.hydra)
        for name in package.split(".") if package else ():
            if not isinstance(shown, dict) or name not in shown:
                raise UserError(f"There is no {package} in the config. Drop --package to see all.")
            shown = shown[name]
        return OmegaConf.to_yaml(shown) if isinstance(shown, dict | list) else f"{shown}\n"

    def _choices(self) -> dict[str, str]:
        """The option of each config group. A run's config.yaml has them in the summary by it."""
        chosen = {
            group: option
            for group, option in HydraConfig.get().runtime.choices.items()
            if option and not group.startswith("hydra/")
        }
        if self.folders and Path(self.config_name).stem == "config":
            return RunFolder(self.folders[0]).read_summary().get("choices", {}) | chosen
        return chosen


def _scored_head(overrides: Sequence[str]) -> list[str]:
    """Scores of pairs without a minimum say only which pair is closer, which is CoSENT's task."""
    given = {key_of(text): text.partition("=")[2] for text in overrides}
    has_scores = given.get("data.columns.score", "null") not in ("null", "none")
    is_open = "head" not in given and given.get("data.min_score", "null") == "null"
    recipe = given.get("experiment", given.get("data"))
    return ["head=cosent"] if has_scores and is_open and recipe in ("pairs", "text_pairs") else []
