"""A period of a site's history as one page that works offline, and a CSV."""

import base64
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from crowdzoo._util.files import whole_or_removed, write_atomically, write_new
from crowdzoo.errors import CrowdzooError
from crowdzoo.results.events import duration, place_name
from crowdzoo.results.venue.site import Site
from crowdzoo.sinks.venue import charts, table
from crowdzoo.sinks.venue.figures import Figures, read_figures
from crowdzoo.sinks.venue.period import Moment, read_period

_OPENING = b'<!doctype html>\n<html lang="en" data-crowdzoo="site report">'
_MOST_INCIDENTS = 2000


class Report(NamedTuple):
    page: Path
    table: Path
    figures: Figures


def write_report(
    site: Site, start: Moment = None, end: Moment = None, out: str | os.PathLike[str] | None = None
) -> Report:
    """By default, of the last 24 hours. `out` is a folder, or an .html file, new or an earlier report."""
    figures, target = figures_of(site, start, end), Path(out or ".")
    page, rows = page_of(site, figures).encode(), table.table_of(figures, site.time_zone)
    if target.suffix.lower() in (".html", ".htm"):
        files = {target: (page, _OPENING), target.with_suffix(".csv"): (rows, table.HEADER)}
        for file, (_, opening) in files.items():
            _refuse_other_file(file, opening)
        target.parent.mkdir(parents=True, exist_ok=True)
        for file, (content, _) in files.items():
            write_atomically(file, content)
        return Report(target, target.with_suffix(".csv"), figures)
    name = re.sub(r"\W+", "-", site.name).strip("-") or "site"
    stem = f"{name}-{datetime.fromtimestamp(figures.start, site.time_zone):%Y-%m-%d-%H%M}"
    with whole_or_removed(write_new(target, stem, ".html", page)) as file:
        return Report(file, write_new(target, file.stem, ".csv", rows), figures)


def figures_of(site: Site, start: Moment = None, end: Moment = None) -> Figures:
    now = datetime.now(UTC)
    return read_figures(site, *read_period(site, start, end, now), now.timestamp())


def page_of(site: Site, figures: Figures) -> str:
    import jinja2

    def local(moment: datetime | float, form: str = "%a %d %b %H:%M:%S") -> str:
        seconds = moment.timestamp() if isinstance(moment, datetime) else moment
        return datetime.fromtimestamp(seconds, site.time_zone).strftime(form)

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "local": local,
        "duration": duration,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    worst_first = sorted(figures.incidents, key=lambda one: (one.event != "raised", one.event == "warning"))
    return pages.get_template("report.html").render(
        site=site,
        figures=figures,
        places=sorted(figures.places, key=lambda one: one.kind != "total"),
        incidents=sorted(worst_first[:_MOST_INCIDENTS], key=lambda one: one.began),
        ticks=charts.time_ticks(figures, site.time_zone),
        charts=charts,
        name=lambda key: place_name(*key),
    )


def _refuse_other_file(file: Path, opening: bytes) -> None:
    if file.exists():
        with file.open("rb") as stream:
            if stream.read(len(opening)) != opening:
                raise CrowdzooError(f"{file} exists and is not a site's report. Choose another name.")
