"""The page's text. Everything that it shows is inside it."""

import base64
from collections.abc import Mapping
from datetime import datetime

from crowdzoo.sinks.report.figures import Figures


def render(
    figures: Figures, *, title: str, settings: Mapping[str, str], failures: Mapping[str, str], blurred: bool
) -> bytes:
    from importlib.metadata import version
    from importlib.resources import files

    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["number"] = "{:,}".format
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        figures=figures,
        title=title,
        settings=settings,
        failures=failures,
        blurred=blurred,
        made=datetime.now().astimezone(),
        version=version("crowdzoo"),
    )
    return page.encode(errors="replace")  # a file's name need not be valid text
