"""Imports point one way: from the command line towards the plain parts."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "contrastive"
ALIAS = PACKAGE / "tracking" / "figures.py"  # nothing imports it
LAYERS = [
    {path.stem for path in PACKAGE.glob("[!_]*.py")},
    {"heads", "encoders", "augment", "data", "tracking"},
    {"noise", "reports"},
    {"methods", "evaluation"},
    {"predict", "search"},
    {"training"},
    {"density"},
    {"cli"},
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}
KEPT_TO = {
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "wandb": {"tracking"},
    "pytorch_lightning": {"training", "density", "data", "tracking", "cli"},
    "lightning": set(),
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("part", sorted(LEVEL))
def test_imports_point_one_way(part):
    files = [*(PACKAGE / part).rglob("*.py"), *PACKAGE.glob(f"{part}.py")]
    assert files
    files = [path for path in files if path != ALIAS]
    for path in files:
        for top, other, *_ in ([*names, ""] for names in imported_by(path)):
            assert part in KEPT_TO.get(top, {part}), path
            if top == "contrastive" and other != part:
                assert LEVEL[other] < max(LEVEL[part], 1), f"{path} imports {other}"


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= LEVEL.keys()


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count too. A package's `__init__` may gather its own modules."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("[!_]*.py")
    }
    graph = {
        name: {
            module
            for names in imported_by(path)
            for module in (".".join(names), ".".join(names[:-1]))
            if module in files
        }
        for name, path in files.items()
    }
    assert "contrastive.cli.sweep" in graph["contrastive.cli.main"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_only_the_commands_import_a_command():
    for path in (PACKAGE / "cli").glob("*.py"):
        assert all("commands" not in names for names in imported_by(path)), path
