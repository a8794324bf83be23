"""Imports point one way, and only `modalities/` knows what kinds there are."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from contrastive.modality import modalities

PACKAGE = Path(__file__).parents[1] / "contrastive"
KINDS = {path.parent.name for path in PACKAGE.glob("modalities/*/kind.py")}
INDEXES = ("__init__.py", "augment.py", "encoders.py", "data/__init__.py")  # of public names
LAYERS = [
    {"errors", "lazy", "recipe", "seeds"},
    {"devices", "precision", "runtime"},
    {"runs", "heads"},
    {"data", "modalities", "models", "noise", "tracking"},  # the contract joins the first three
    {"reports"},
    {"methods", "evaluation"},
    {"predict", "search"},
    {"training"},
    {"density"},
    {"cli"},
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}
AROUND_THE_CONTRACT = {"data", "modalities", "models"}
KEPT_TO = {
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "wandb": {"tracking"},
    "pytorch_lightning": {"training", "density", "data", "tracking", "cli"},
    "lightning": set(),
}


def files_of(part):
    files = [*(PACKAGE / part).rglob("*.py"), *PACKAGE.glob(f"{part}.py")]
    return [path for path in files if path.relative_to(PACKAGE).as_posix() not in INDEXES]


def imported_by(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def uses_of_a_kind(text):
    """Imports of a kind's code, and a kind's name where it is compared, looked up or a key."""
    for names in imported_by(text):
        is_index = names[:2] in (["contrastive", "encoders"], ["contrastive", "augment"])
        if is_index or (names[:2] == ["contrastive", "modalities"] and names[2] in KINDS):
            yield ".".join(names)
    for node in ast.walk(ast.parse(text)):
        parts = []
        if isinstance(node, ast.Compare) and re.search("kind|modality", ast.unparse(node), re.I):
            parts = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "modality_of":
            parts = node.args
        elif isinstance(node, ast.Match) and re.search("kind|modality", ast.unparse(node.subject)):
            parts = [case.pattern for case in node.cases]
        elif isinstance(node, ast.Dict | ast.Set):
            keys = getattr(node, "keys", None) or getattr(node, "elts", [])
            named = [key for key in keys if getattr(key, "value", None) in KINDS]
            parts = named if len(named) > 1 else []
        for inner in (inner for part in parts for inner in ast.walk(part)):
            is_named = isinstance(inner, ast.Constant) and inner.value in KINDS
            if is_named or getattr(inner, "id", "") == "FIRST_KIND":
                yield ast.unparse(node)


@pytest.mark.parametrize("part", sorted(LEVEL))
def test_imports_point_one_way(part):
    assert files_of(part)
    for path in files_of(part):
        for top, other, *_ in ([*names, ""] for names in imported_by(path.read_text())):
            assert part in KEPT_TO.get(top, {part}), path
            if top == "contrastive" and other != part and {part, other} - AROUND_THE_CONTRACT:
                assert LEVEL[other] < LEVEL[part], f"{path} imports {other}"


@pytest.mark.parametrize("part", sorted(LEVEL.keys() - {"modalities"}))
def test_no_other_code_branches_on_a_kind(part):
    assert {kind.name for kind in modalities()} >= KINDS and len(KINDS) > 4
    assert not [(path, use) for path in files_of(part) for use in uses_of_a_kind(path.read_text())]


@pytest.mark.parametrize(
    "code",
    [
        "if column.kind == 'text': pass",
        "x = model.kind in ('id', 'vector')",
        "x = column.modality.name != FIRST_KIND",
        "modality_of('image').thumbnail(file)",
        "OPTIONS = {'image': 1, 'text': 2}",
        "match kind:\n    case 'row': pass",
        "from contrastive.modalities.text.encoder import TextEncoder",
        "from contrastive.encoders import IdEncoder",
    ],
)
def test_a_branch_on_a_kind_would_be_seen(code):
    assert list(uses_of_a_kind(code))


def test_every_folder_has_a_layer_and_a_place_in_the_manual():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= LEVEL.keys()
    page = (PACKAGE.parent / "docs" / "architecture.md").read_text()
    folders = {path.parent.name for path in PACKAGE.glob("*/**/__init__.py")}
    assert not {name for name in folders if f"{name}/" not in page}


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count too. A package's `__init__` may gather its own modules."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("[!_]*.py")
    }
    graph = {
        name: {
            module
            for names in imported_by(path.read_text())
            for module in (".".join(names), ".".join(names[:-1]))
            if module in files
        }
        for name, path in files.items()
    }
    assert "contrastive.cli.config.configure" in graph["contrastive.cli.main"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_only_the_commands_import_a_command():
    for path in set(files_of("cli")) - set(files_of("cli/commands")):
        assert all("commands" not in names for names in imported_by(path.read_text())), path
