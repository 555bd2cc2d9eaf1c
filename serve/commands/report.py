from pathlib import Path
from typing import Annotated

import typer

from crowdzoo import CrowdzooError, load
from crowdzoo.predictor.report import PAGE, TITLE, write_report
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import printable, say

_FOR_PHOTOS = ("title", "zones", "separate", "blur", "model", "backend", "device", "precision", "scale")


def report(
    context: typer.Context,
    photos: Annotated[
        list[str] | None, typer.Argument(metavar="PHOTOS", help="Photos, folders or globs.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"The page. For photos, {PAGE} by default.")
    ] = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The page's heading.")] = TITLE,
    zones: options.Zones = None,
    separate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ZONE", help="Add up this zone: it shares nobody with the others. May be repeated."
        ),
    ] = None,
    blur: Annotated[bool, options.flag("--blur", "Blur the heads that were found.")] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Report on this site's stored counts, in place of photos."),
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="With --config, where the report begins.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="With --config, where it ends.")
    ] = None,
    model: options.Model = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    scale: options.Scale = None,
) -> None:
    """Write one offline page with a count to quote, and what it rests on."""
    if config:
        given = [f"--{option}" for option in _FOR_PHOTOS if _is_given(context, option)]
        if photos or given:
            raise CrowdzooError(
                f"--config reports on stored counts, so it takes no {next(iter(given), 'photos')}"
            )
        from crowdzoo.serve.commands.site_report import site_report

        site_report(config, start, end, out)
        return
    if start or end:
        raise CrowdzooError("--from and --to need --config")
    if not photos:
        raise CrowdzooError("Give the photos to report on, or --config for a site")
    counter = load(model, backend=backend, device=device, precision=precision)
    written = write_report(
        counter,
        photos,
        out or PAGE,
        title=title,
        zones=zones,
        separate=separate or (),
        blur=blur,
        scale=scale,
        progress=True,
    )
    for error in written.failures:
        say(f"error: {printable(str(error))}")
    for copy, original in written.figures.duplicates.items():
        say(printable(f"{copy.name} is a duplicate of {original.name}."))
    print(printable(f"{written.sentence}."))
    say(f"Saved {written.file}")
    if written.failures:
        raise typer.Exit(1)


def _is_given(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name != "DEFAULT"
