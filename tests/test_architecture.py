"""Imports point one way: from the command line towards the plain parts."""

import ast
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
    "pytorch_lightning": {"training", "density"},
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
