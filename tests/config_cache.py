"""Sparing Hydra the work that it repeats for each of the thousands of configs that tests compose.

Every config is still composed. Only pure steps are remembered, by the whole of their input, and
never a failure. Commands in processes of their own run without any of this.
"""

import pickle
from functools import cache
from pathlib import Path

import hydra.version
import omegaconf.base
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf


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
    # Each composition copies the whole store, though it only reads, and is handed copies anyway.
    patch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
