import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import QUOTED, protect


def understood(override, sweeping=False):
    """The value once Hydra has parsed it and OmegaConf has resolved it."""
    parsed = OverridesParser.create().parse_override(protect(override, sweeping))
    values = (
        list(parsed.sweep_iterator(transformer=lambda v: v.text))
        if parsed.is_sweep_override()
        else parsed.value()
    )
    return OmegaConf.to_container(OmegaConf.create({"a": values, "b": "B"}), resolve=True)["a"]


@pytest.mark.parametrize("text", ["what is ${var}", "null", "no", "007", '"a" or "b"', "a\\${b}\n"])
def test_a_query_is_the_users_text(text):
    job = Configurator("search", []).job([f"query={text}"])
    assert job.config.query == text


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"a \\\"',=é[]$}\n", "${"]), min_size=1).map("".join))
def test_any_query_survives(text):
    assert QUOTED.fullmatch(text) or understood(f"query={text}") == text


@pytest.mark.parametrize(
    ("override", "value"),
    [
        *(
            (f"data.columns.label={name}", name)
            for name in ("no", "true", "007", "1e3", "Größe (m)")
        ),
        ("data.columns.label=null", None),
        ("data.columns.label=3", 3),
        ("data.columns.label=[no, 1.50,'a,b',John's]", ["no", "1.50", "a,b", "John's"]),
        ("data.columns.group=${b}", "B"),
        ("data.unknown_labels=[]", []),
        ("data.unknown_labels=[-1,null,?]", [-1, "null", "?"]),
        ("data.root=${b}/x", "B/x"),
        ("query='${b}'", "${b}"),
        ('prompts.query="query: "', "query: "),
        ("template=a photo of a {}", "a photo of a {}"),
        ("resume=no", False),
    ],
)
def test_names_are_as_typed(override, value):
    assert understood(override) == value


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("data.columns.label=no,'a,b',007", ["no", "a,b", "007"]),
        ("data.root=~nobody-at-all/x,b", ["~nobody-at-all/x", "b"]),
        pytest.param("data.root=a," + "b" * 5000, ["a", "b" * 5000], id="long"),
    ],
)
def test_a_sweep_parts_them_at_commas(override, values):
    assert understood(override, sweeping=True) == values
