"""Self-contained HTML pages. Every value is escaped."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from captioning import storage

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("reelcap"), autoescape=True, undefined=jinja2.StrictUndefined
)


def write_page(location: storage.Location, template: str, **values: Any) -> None:
    storage.write_bytes(location, _templates.get_template(template).render(values).encode(errors="replace"))


def figure_bytes(figure: Figure, format: str) -> bytes:
    encoded = io.BytesIO()
    figure.savefig(encoded, format=format)
    return encoded.getvalue()


def figure_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(figure_bytes(figure, 'svg')).decode()}"
