"""The reference pages are made from the code and the configs."""

from dataclasses import asdict
from pkgutil import resolve_name

import pytest

from contrastive.recipe import Recipe
from docs.reference import PUBLIC, commands_page, config_page, recipe_keys
from tests.test_documented_names import DOCUMENTED


def test_every_recipe_key_is_read_and_every_key_that_is_set_exists():
    readers, setters = recipe_keys()
    assert {"head/infonce", "head/nce_anchor"} <= set(readers["temperature"])
    assert readers["nce_temperature"] == ["head/nce"]
    read_by_code = {"head", "optimizer", "encoder", "augment", "photo_size", "photo_zoom"}
    assert setters.keys() <= readers.keys() | read_by_code == asdict(Recipe()).keys()


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_exists_and_has_a_docstring(module):
    for name in PUBLIC[module].split():
        found, is_member = resolve_name(f"{module}:{name}"), "." in name
        assert is_member or found.__doc__, name


def test_the_reference_has_every_name_that_a_release_documented():
    for module, names in DOCUMENTED.items():
        shown = {*PUBLIC[module].split(), *PUBLIC["contrastive"].split()}
        assert set(names.split()) <= shown, module


def test_the_config_page_has_each_option():
    assert {"### `head=nce`", "### `_common.yaml`"} <= set(config_page())


def test_each_command_has_its_own_keys_on_the_page():
    sections = {text.split()[0]: text for text in "\n".join(commands_page()).split("\n## ")}
    assert "| `output` | `features.npz` |" in sections["embed"]
    assert "`epochs`" in sections["train"]
    assert "`epochs`" not in sections["embed"]
