"""Imports point one way, and only `modalities/` knows what kinds there are."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from contrastive.modality import modalities

PACKAGE = Path(__file__).parents[1] / "contrastive"
KINDS = {path.parent.name for path in PACKAGE.glob("modalities/*/kind.py")}
LAYERS = [  # a part imports only its own layer and those above it in this list
    {"errors", "lazy", "recipe", "seeds"},
    {"devices", "precision", "runtime"},
    {"runs", "heads"},
    {"data", "modality", "noise", "tracking"},
    {"models"},
    {"modalities"},
    {"reports"},
    {"methods", "evaluation"},
    {"predict", "search"},
    {"training"},
    {"density"},
    {"cli"},
    {"__init__", "__main__", "augment", "encoders"},
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}
KEPT_TO = {
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "wandb": {"tracking"},
    "pytorch_lightning": {"training", "density", "data", "tracking", "cli"},
    "lightning": set(),
}


def files_of(part):
    return [*(PACKAGE / part).rglob("*.py"), *PACKAGE.glob(f"{part}.py")]


def imported_by(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def imports_against_the_layers(part, text):
    """Statements, and modules that a string names, as for `import_module` or `on_first_use`."""
    strings = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
    named = (re.fullmatch(r"(?:contrastive\.)?(modalities)\.[\w.]+", str(one)) for one in strings)
    for top, other, *_ in (
        *([*names, ""] for names in imported_by(text)),
        *(["contrastive", found[1]] for found in named if found),
    ):
        is_upwards = top == "contrastive" and LEVEL[other] > LEVEL[part]
        if is_upwards or part not in KEPT_TO.get(top, {part}):
            yield f"{top}.{other}"


def uses_of_a_kind(text):
    """A kind's code, unless only to export it, and its name where compared, looked up or a key."""
    exported = re.findall(r"\w+", "".join(re.findall(r"__all__ = \[(.*?)\]", text, re.DOTALL)))
    for names in imported_by(text):
        is_index = names[:2] in (["contrastive", "encoders"], ["contrastive", "augment"])
        is_kinds = names[:2] == ["contrastive", "modalities"] and names[2] in KINDS
        if is_index or (is_kinds and names[-1] not in exported):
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
        assert not list(imports_against_the_layers(part, path.read_text())), path


@pytest.mark.parametrize("part", ["data", "models"])
@pytest.mark.parametrize(
    "code",
    [
        "from contrastive.modalities.published import Scale",
        "def later():\n    import contrastive.modalities.image.kind",
        "if TYPE_CHECKING:\n    from contrastive import modalities",
        "import_module('contrastive.modalities.text.kind')",
        "from contrastive.encoders import IdEncoder",
    ],
)
def test_an_import_of_the_modalities_would_be_seen(part, code):
    assert list(imports_against_the_layers(part, code))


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
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in parts} == LEVEL.keys()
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
