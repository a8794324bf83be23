"""Sparing Hydra the work that it repeats for each of the thousands of configs that tests compose.

Every config is still composed. Only pure steps are remembered, by the whole of their input, and
never a failure. Commands in processes of their own run without any of this.
"""

import copy
import pickle
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import hydra.version
import omegaconf._utils
import omegaconf.base
from hydra._internal import defaults_list
from hydra.core.config_store import ConfigStore
from lightning_fabric.utilities import registry
from omegaconf import OmegaConf, ValueNode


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
    patch.setattr(hydra.version, "_get_version", cache(hydra.version._get_version))
    patch.setattr(registry, "entry_points", cache(entry_points))  # each Trainer asks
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
