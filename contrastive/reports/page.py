"""Self-contained HTML pages in the project's style."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from contrastive.reports import style
from contrastive.reports.results import HEADLINES
from contrastive.runs.outputs import MARK

TEMPLATES = Path(__file__).parent / "templates"


def render_page(template: Path, /, **values: Any) -> str:
    """Fill a template that extends "base.html". Every value is escaped."""
    return _environment(template.parent).get_template(template.name).render(values)


def data_uri(png: bytes) -> str:
    """A PNG picture as the `src` of an <img>."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(MARK=MARK, HEADLINES=HEADLINES)
    environment.filters.update(number=style.number, percent=style.percent, duration=style.duration)
    return environment
