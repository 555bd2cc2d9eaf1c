"""Count photos, and write one page about them that can be quoted, checked and passed on."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from crowdzoo._util.files import write_new
from crowdzoo._util.progress import progress_bar
from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.addresses import is_web_address
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.sources import Source, expand, is_stream, name_of
from crowdzoo.predictor.model import Model
from crowdzoo.results.zones import Zone, ZoneInput, read_zones, refuse_unmatched, zones_for
from crowdzoo.sinks.report.figures import Figures
from crowdzoo.sinks.report.page import render
from crowdzoo.sinks.report.views import View

MOST_PHOTOS = 200
TITLE, PAGE = "Crowd count", "report.html"

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Report:
    file: Path
    figures: Figures
    failures: list[ImageError]

    @property
    def sentence(self) -> str:
        return self.figures.sentence


def write_report(
    model: Model,
    photos: Files,
    out: str | os.PathLike[str] = PAGE,
    *,
    title: str = TITLE,
    zones: ZoneInput = None,
    separate: Sequence[str] = (),
    blur: bool = False,
    scale: float | None = None,
    progress: bool = False,
) -> Report:
    """The figure is the largest single view, or the sum of the zones named in `separate`.

    A photo that cannot be counted is named on the page. If `out` exists, the page gets a numbered name.
    """
    out, used_zones = Path(out), read_zones(zones)
    separate = [separate] if isinstance(separate, str) else separate
    if out.suffix.lower() not in (".html", ".htm"):
        raise CrowdzooError(f"The report is a web page, so its name must end in .html, which {out} does not")
    sources = _each_once(expand(photos))
    if not 0 < len(sources) <= MOST_PHOTOS:
        raise CrowdzooError(f"A report takes 1 to {MOST_PHOTOS} photos, not {len(sources):,}")
    _check_zones(used_zones, separate, list(sources))
    out.parent.mkdir(parents=True, exist_ok=True)

    names, views, failures = _short_names(sources), [], []
    for given, source in progress_bar(iterable=sources.items(), unit="photo", shown=progress):
        try:
            picture = _open(source)
            result = model.predict(picture, scale=scale, zones=zones_for(used_zones, given) or None)
            # A zone may leave heads out of the count, and those must be hidden too.
            blurred = (model.predict(picture, scale=scale) if used_zones else result) if blur else None
            views.append(View.of(result, Path(str(source)), names[given], blurred))
        except ImageError as error:
            failures.append(ImageError(given, error.reason))
    try:
        if not views:
            raise CrowdzooError("No photo could be counted, so there is no report")
        figures = Figures.of(views, separate)
    except CrowdzooError as error:
        raise CrowdzooError("\n".join(map(str, [error, *failures]))) from None

    page = render(
        figures,
        title=title,
        settings=_settings(model, scale, separate, blur),
        failures={names[error.source]: error.reason for error in failures},
        blurred=blur,
    )
    return Report(write_new(out.parent, out.stem, out.suffix, page), figures, failures)


def _each_once(sources: Iterable[Source]) -> dict[str, Source]:
    """By name. A path that was given twice is no duplicate photo."""
    by_path = {os.path.abspath(name_of(source)): source for source in sources}  # noqa: PTH100 (keeps links)
    return {name_of(source): source for source in by_path.values()}


def _open(source: Source) -> Picture:
    if isinstance(source, ImageError):
        raise source
    if not isinstance(source, str) or is_stream(source):
        raise ImageError(name_of(source), "a report takes photo files, not videos, cameras or addresses")
    return Picture(source)


def _check_zones(zones: list[Zone], separate: Sequence[str], sources: list[str]) -> None:
    refuse_unmatched(zones, sources)
    known = list(dict.fromkeys(zone.name for zone in zones if zone.counts_people))
    for name in separate:
        if name not in known:
            hint = advice(name, known) if known else "Give a zone file that has it."
            raise CrowdzooError(f"There is no zone {name!r} to declare separate. {hint}")


def _short_names(sources: dict[str, Source]) -> dict[str, str]:
    """As few folders as tell the files apart: a page that is passed on must not show its maker's."""
    paths = {name: Path(os.path.abspath(name)).parts for name in sources}  # noqa: PTH100

    def shortest(name: str) -> str:
        if is_web_address(name):
            return name
        own, others = paths[name], [parts for other, parts in paths.items() if other != name]
        endings = (own[-length:] for length in range(1, len(own) + 1))
        return "/".join(next((e for e in endings if all(o[-len(e) :] != e for o in others)), own))

    return {name: shortest(name) for name in sources}


def _settings(model: Model, scale: float | None, separate: Sequence[str], blur: bool) -> dict[str, str]:
    backend, config = model.backend, model.config
    settings = {
        "Model": config.name,
        "About it": config.description,
        "Run with": f"{backend.name} on {backend.device}, in {backend.precision}",
        "Scale": "chosen by the model" if scale is None else f"{scale:g}",
        "Separate zones": ", ".join(dict.fromkeys(separate)),
        "Heads": "blurred" if blur else "not blurred",
    }
    return {name: value for name, value in settings.items() if value}
