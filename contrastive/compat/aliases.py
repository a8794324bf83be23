"""Released import paths whose code now lives elsewhere."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

RUNTIME = "allocator cluster devices distributed files precision signals terminal"
MOVED_MODULES = {
    **{name: f"runtime.{name}" for name in RUNTIME.split()},
    **{name: f"modalities.image.{name}" for name in ("pixel_format", "sizes")},
    "checkpoints": "runs.checkpoints",
    "cli.towers": "encoders",
    "migrations": "runs.migrate",
    "outputs": "runs.outputs",
    "pair_batch": "data.batch",
    "tracking.figures": "reports.figures",
    "tracking.run_folder": "runs.run_folder",
}


class MovedModules(MetaPathFinder, Loader):
    """Imports a module under the name that it had."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, own = name.partition(".")
        return ModuleSpec(name, self) if package == "contrastive" and own in MOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        moved = MOVED_MODULES[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = import_module(f"contrastive.{moved}")


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `homes` maps each of its names to the module that defines it."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"contrastive.{homes[name]}"), name)

    return get
