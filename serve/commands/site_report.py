"""The half of `crowdzoo report` that is about a site's history."""

from pathlib import Path

from crowdzoo.serve.terminal import printable, say


def site_report(config: Path, start: str | None, end: str | None, out: Path | None) -> None:
    from crowdzoo.results.venue.site import Site
    from crowdzoo.sinks.venue.report import write_report

    report = write_report(Site(config), start, end, out)
    if all(place.peak is None for place in report.figures.places):
        say("Nothing was counted in that period.")
    print(printable(str(report.page)))
    print(printable(str(report.table)))
