"""A MkDocs hook that makes the reference pages from the code and the configs.

It also brings in README.md and CONTRIBUTING.md, which live outside docs/.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from contrastive.cli.help import COMMANDS, RECIPE, groups_of, settings_of
from contrastive.recipe import Recipe

ROOT = Path(__file__).parents[1]
CONF, PACKAGE = ROOT / "conf", ROOT / "contrastive"


def public_names() -> dict[str, list[str]]:
    """Each module's `__all__`."""
    found = {}
    for path in sorted(PACKAGE.rglob("*.py"), key=lambda path: path.with_suffix("").parts):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
                found[module.removesuffix(".__init__")] = ast.literal_eval(node.value)
    return found


def recipe_keys() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """For each key under `recipe`: the configs that read it, and those that set it."""
    readers, setters = defaultdict(list), defaultdict(list)
    for path in sorted(CONF.rglob("*.yaml")):
        name, text = path.relative_to(CONF).with_suffix("").as_posix(), path.read_text()
        for key in dict.fromkeys(re.findall(r"(?m)^[^#]*?\{recipe\.([a-z_]+)", text)):
            readers[key].append(name)
        for key in (yaml.safe_load(text) or {}).get("recipe", {}):
            setters[key].append(name)
    return readers, setters


def python_page() -> Iterator[str]:
    yield "# Python reference\n\nThese names are kept from release to release."
    for module, names in public_names().items():
        yield f"## {module}"
        yield from (f"::: {module}.{name}" for name in names)


def commands_page() -> Iterator[str]:
    yield "# Commands\n\nThe config groups and keys that each command reads, as in its `--help`."
    yield f"The [config reference](config.md) has the keys of each option. {RECIPE}"
    for name, command in COMMANDS.items():
        yield f"## {name}\n\n{command.purpose}: `contrastive {name} {command.example}`"
        groups = groups_of(name).items()
        rows = [f"| `{group}` | | One of {', '.join(options)} |" for group, options in groups]
        rows += [
            f"| `{key}` | `{value}` | {meaning} |" for key, value, meaning in settings_of(name)
        ]
        if rows:
            yield "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *rows])


def config_page() -> Iterator[str]:
    yield "# Config reference\n\nThe options of each config group, with their keys and defaults."
    yield (
        "`${recipe.KEY}` is the [recipe's](recipe.md) value, and `${default:}` the default in the "
        "[signature](python.md) of the `_target_`. `--explain` prints both."
    )
    groups = defaultdict(list)
    for path in sorted(CONF.glob("*/*.yaml")):
        groups[path.parent.name].append(path)
    for group, paths in sorted(groups.items()):
        yield f"## {group}"
        for path in paths:
            is_option = not path.stem.startswith("_")
            yield f"### `{group}={path.stem}`" if is_option else f"### `{path.name}`"
            yield f"```yaml\n{path.read_text()}```"


def recipe_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield (
        "The base value of each key, which the [layers](../configuration.md#where-defaults-come-"
        "from) of a kind, a data set, a method or an experiment may change."
    )
    readers, setters = recipe_keys()
    rows = (
        f"| `{key}` | `{value}` | {', '.join(readers[key])} | {', '.join(setters[key])} |"
        for key, value in asdict(Recipe()).items()
    )
    yield "\n".join(["| Key | Base | Read by | Set by |", "| --- | --- | --- | --- |", *rows])


def on_files(files: Any, config: Any) -> Any:
    from mkdocs.structure.files import File

    pages = {
        "reference/python.md": "\n\n".join(python_page()),
        "reference/commands.md": "\n\n".join(commands_page()),
        "reference/config.md": "\n\n".join(config_page()),
        "reference/recipe.md": "\n\n".join(recipe_page()),
    }
    for page, source in {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}.items():
        text = (ROOT / source).read_text()
        pages[page] = text.replace("](docs/", "](").replace("](CONTRIBUTING", "](contributing")
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))
    return files
