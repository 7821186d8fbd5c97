"""Assembles the page as a single HTML document, for both the service and the report.

`main.js` is the entry point. `views/` has one module for each section, `url_state.js` keeps the
state in the URL, and `sources/` fetches the views' data.
"""

import base64
import gzip
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Any

from pydantic_core import to_json

_DIRECTORY = Path(__file__).parent
_LOADER_NAME = "loader.js"


def render_page(settings: Mapping[str, Any], contents: str = "") -> str:
    """Return the page's HTML, with `settings` and a report's `contents` embedded.

    Its Content Security Policy forbids all requests, except to its own server if `settings["live"]`
    is true. `contents` comes from `compress_for_embedding`.
    """
    modules = {
        path.relative_to(_DIRECTORY).as_posix(): path.read_text(encoding="utf-8")
        for path in sorted(_DIRECTORY.rglob("*.js"))
    }
    loader = modules.pop(_LOADER_NAME)
    digest = base64.b64encode(hashlib.sha256(loader.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}' blob:; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return Template((_DIRECTORY / "page.html").read_text(encoding="utf-8")).substitute(
        policy=f"{policy}; connect-src 'self'" if settings["live"] else policy,
        style=(_DIRECTORY / "page.css").read_text(encoding="utf-8"),
        settings=_to_script_json(settings),
        contents=contents,
        library=_load_plotly(),
        modules=_to_script_json(modules),
        loader=loader,
    )


def compress_for_embedding(data: bytes) -> str:
    """Return `data` as gzip in base64, which `embedded_data.js` decodes."""
    return base64.b64encode(gzip.compress(data, compresslevel=5, mtime=0)).decode()


def _to_script_json(data: object) -> str:
    """Return `data` as JSON that cannot close the script element that contains it."""
    return to_json(data).decode().replace("<", r"\u003c")


@cache
def _load_plotly() -> str:
    """Return the compressed plotly.js of the installed `plotly` package."""
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return compress_for_embedding(Path(str(path)).read_bytes())
