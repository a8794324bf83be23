"""docs/benchmarks.md: its renewal, its commands, and the figures that the README takes from it."""

import re
from importlib import import_module

import pytest

from tests.runs import ROOT

renew = import_module("benchmarks.renew")

SECTIONS = renew.sections((ROOT / renew.PAGE).read_text())
NUMBER = re.compile(r"(?<![\w.@])(?<!\w-)\d+(?:,\d{3})*(?:\.\d+)?")  # but not those in names
PAGE = """# Benchmarks

## Fruit's weight

`UNIT=g python benchmarks/weigh.py
DATA/fruit` weighs it.

| Fruit | State | Weight |
| --- | --- | --- |
| Apple | fresh | 1 g |
| Apple | dried | 2 g |
| Pear, as published | fresh | 3 g |

Measured on an abacus,
by night.

### Other

`python benchmarks/other.py`

| Fruit | State | Weight |
| --- | --- | --- |
| Apple | dried | 4 g |

Measured on a slide rule.
"""
WEIGH = """
import os, pathlib, sys
print("Weighing.")
print(pathlib.Path(sys.argv[1]).read_text() + os.environ["UNIT"], "|")
"""
HEADER = "| Fruit | State | Weight |\n| --- | --- | --- |\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A page whose first script prints the file `fruit`, and whose second does not exist."""
    for name in ("docs", "benchmarks", "my data"):
        (tmp_path / name).mkdir()
    (tmp_path / renew.PAGE).write_text(PAGE)
    (tmp_path / "benchmarks/weigh.py").write_text(WEIGH)
    (tmp_path / "my data/fruit").write_text(HEADER + "| Apple | dried | 20 ")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def renewed():
    page = PAGE.replace("| 2 g |", "| 20 g |")
    return page.replace("an abacus,\nby night", renew.machine())


def test_a_section_gets_the_printed_rows_and_the_machine(project):
    renew.main(["my data", "fruits-weight"], project)
    assert (project / renew.PAGE).read_text() == renewed()


def test_a_failed_section_stays_and_the_others_are_renewed(project):
    with pytest.raises(SystemExit, match=r"other was left as it was.*other\.py` failed"):
        renew.main(["my data", "other", "fruits-weight"], project)
    assert (project / renew.PAGE).read_text() == renewed()


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        ("20 ", "printed no table"),
        ("| Fruit | Weight |\n| --- | --- |\n| Apple | 20 ", "one table with the header"),
        (HEADER + "| Apple | baked | 20 ", "no place"),
        (HEADER + "| Apple | dried | 20 | 30 ", "no place"),
        (HEADER + "| Apple | dried | 20 g |\n| Apple | dried | 30 ", "no place"),
    ],
)
def test_figures_without_a_place_are_an_error(project, printed, message):
    (project / "my data/fruit").write_text(printed)
    with pytest.raises(SystemExit, match=message):
        renew.main(["my data", "fruits-weight"], project)
    assert (project / renew.PAGE).read_text() == PAGE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "DATA must be the folder"),
        (["nowhere"], "DATA must be the folder"),
        (["docs", "other", "fruits-weight"], "fruits-weight needs"),
        (["my data", "fruits-weight", "nuts"], "Choose from: fruits-weight other"),
    ],
)
def test_mistakes_are_reported_before_anything_runs(project, capsys, arguments, message):
    with pytest.raises(SystemExit):
        renew.main(arguments, project)
    output, errors = capsys.readouterr()
    assert message in errors
    assert not output


@pytest.mark.parametrize("name", [name for name in SECTIONS if renew.commands(SECTIONS[name])])
def test_a_section_names_existing_scripts_and_one_machine(name):
    for words in renew.commands(SECTIONS[name]):
        assert (ROOT / words[words.index("python") + 1]).is_file()
    assert len(renew.MACHINE.findall(SECTIONS[name])) == 1


def test_the_figures_of_the_readme_stand_in_the_sections_that_they_link_to():
    tables = renew.TABLE.findall(renew.sections((ROOT / "README.md").read_text())["figures"])
    assert tables
    for row in (row for table in tables for row in table.splitlines()[2:]):
        anchors = re.findall(r"\(docs/benchmarks\.md#([^)]+)\)", row)
        assert anchors, f"This row links to no section: {row}"
        source = " ".join(renew.MACHINE.sub("", SECTIONS[anchor]) for anchor in anchors)
        assert not set(NUMBER.findall(row)) - set(NUMBER.findall(source)), row
