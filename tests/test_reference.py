"""The reference pages are made from the code and the configs."""

from dataclasses import asdict
from importlib import import_module

from contrastive.recipe import Recipe
from docs.reference import commands_page, config_page, public_names, recipe_keys


def test_every_recipe_key_is_read_and_every_key_that_is_set_exists():
    readers, setters = recipe_keys()
    assert {"head/infonce", "head/nce"} <= set(readers["temperature"])
    read_by_code = {"head", "optimizer", "encoder", "augment", "photo_size"}
    assert setters.keys() <= readers.keys() | read_by_code == asdict(Recipe()).keys()


def test_every_public_name_exists_and_has_a_docstring():
    names = [(module, name) for module, names in public_names().items() for name in names]
    assert ("contrastive", "ContrastiveModule") in names
    assert [
        name for module, name in names if not getattr(import_module(module), name).__doc__
    ] == []


def test_the_config_page_has_each_option():
    assert {"### `head=nce`", "### `_common.yaml`"} <= set(config_page())


def test_each_command_has_its_own_keys_on_the_page():
    sections = {text.split()[0]: text for text in "\n".join(commands_page()).split("\n## ")}
    assert "| `output` | `features.npz` |" in sections["embed"]
    assert "`epochs`" in sections["train"]
    assert "`epochs`" not in sections["embed"]
