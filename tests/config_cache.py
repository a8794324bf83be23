"""Sparing Hydra the work that it repeats for each of the thousands of configs that tests compose.

Every command's choices and overrides are still parsed and applied. Only pure steps are remembered,
by the whole of their input, and never a failure. Commands in processes of their own run without
any of this.
"""

import copy
import pickle
from functools import cache
from importlib.metadata import entry_points
from itertools import takewhile
from pathlib import Path

import omegaconf._utils
import omegaconf.base
from hydra._internal import defaults_list
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf, ValueNode, flag_override

from contrastive.cli.config import configure
from contrastive.cli.help import COMMANDS, CONF


class Merger(configure._Loader):
    """For built-in files, each of which is put in its package once."""

    placed = {}  # noqa: RUF012 (shared on purpose)

    def _load_single_config(self, default, repo):
        if default.config_path == configure.RECIPE_CONFIG:
            return super()._load_single_config(default, repo)
        if (key := repr(vars(default))) not in self.placed:
            before, loaded = len(self.files), super()._load_single_config(default, repo)
            self.placed[key] = pickle.dumps((loaded, self.files[before:]))
            return loaded
        loaded, files = pickle.loads(self.placed[key])
        self.files += files
        return loaded


class RememberingLoader(configure._Loader):
    """Reads each built-in file once, and merges each list of them once for each recipe."""

    files_read, merged = {}, {}

    def _parse_overrides_and_create_caching_repo(self, name, overrides):
        parsed, repository = super()._parse_overrides_and_create_caching_repo(name, overrides)
        folders = [source.path for source in repository.get_sources() if source.scheme() == "file"]
        self.is_built_in = name in COMMANDS and folders == [str(CONF)]
        self.is_built_in &= len(repository.get_sources()) == len(self.get_sources())
        if self.is_built_in:
            self.files_read.pop(f"config_path={configure.RECIPE_CONFIG}", None)
            repository.cache = self.files_read
        return parsed, repository

    def _compose_config_from_defaults_list(self, defaults, repo):
        if not self.is_built_in:
            return super()._compose_config_from_defaults_list(defaults, repo)
        repo.cache = {}  # merging changes what it is given
        hydras = list(takewhile(lambda one: one.config_path.startswith("hydra/"), defaults))
        recipe = ConfigStore.instance().repo[f"{configure.RECIPE_CONFIG}.yaml"].node
        config = self.merge_once(hydras, repo)
        with flag_override(config, "no_deepcopy_set_nodes", True):
            config.merge_with(self.merge_once(defaults[len(hydras) :], repo, recipe))
        return config

    def merge_once(self, defaults, repo, recipe=None):
        if (key := repr([recipe, *map(vars, defaults)])) not in self.merged:
            merger = Merger(self.config_search_path)
            config = merger._compose_config_from_defaults_list(defaults, repo)
            self.merged[key] = pickle.dumps((config, merger.files, merger.has_recipe))
        config, files, self.has_recipe = pickle.loads(self.merged[key])
        self.files += files
        return config


def remember_parsing(patch):
    load, loaded = OmegaConf.load, {}

    def load_once(file):
        path = getattr(file, "name", None) if hasattr(file, "read") else file
        if not isinstance(path, str | Path):
            return load(file)
        if (content := Path(path).read_bytes()) not in loaded:
            loaded[content] = pickle.dumps(load(file))
        return pickle.loads(loaded[content])

    patch.setattr(OmegaConf, "load", staticmethod(load_once))
    patch.setattr(omegaconf.base, "parse", cache(omegaconf.base.parse))  # of interpolations
    patch.setattr(configure, "_Loader", RememberingLoader)
    patch.setattr("lightning_fabric.utilities.registry.entry_points", cache(entry_points))
    for name in ("is_attr_class", "is_dataclass"):
        patch.setattr(omegaconf._utils, name, by_type(getattr(omegaconf._utils, name)))


def skip_needless_work(patch):
    choices = defaults_list._create_interpolation_map

    def choices_if_read(overrides, defaults, self_added):
        is_read = any(default.is_interpolation() for default in defaults)
        return choices(overrides, defaults, self_added) if is_read else None

    patch.setattr(defaults_list, "_create_interpolation_map", choices_if_read)
    # Each composition copies the whole store, though it only reads, and is handed copies anyway.
    patch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
    patch.setattr(omegaconf.base.Metadata, "__deepcopy__", copy_metadata, raising=False)
    for leaf in ValueNode.__subclasses__():
        patch.setattr(leaf, "__deepcopy__", copy_leaf)


def by_type(test):
    answers = {}

    def test_once(value):
        key = (value,) if isinstance(value, type) else type(value)
        if key not in answers:
            answers[key] = test(value)
        return answers[key]

    return test_once


def copy_metadata(metadata, memo):
    twin = object.__new__(type(metadata))
    resolved = metadata.resolver_cache
    resolved = copy.deepcopy(resolved, memo) if resolved else resolved.copy()
    vars(twin).update(vars(metadata), flags=dict(metadata.flags), resolver_cache=resolved)
    return twin


def copy_leaf(leaf, memo):
    """As OmegaConf's own copy, but without first building and validating an empty node."""
    twin = object.__new__(type(leaf))
    vars(twin).update(vars(leaf), _metadata=copy_metadata(leaf._metadata, memo), _flags_cache=None)
    return twin
