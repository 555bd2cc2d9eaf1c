import json
from pathlib import Path
from typing import Annotated

import typer

from crowdzoo import CrowdzooError, ImageError, load
from crowdzoo.progress import print_above, progress_bar
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import printable, say
from crowdzoo.sinks import CsvSink, LabelmeSink, PictureSink
from crowdzoo.sources import expand


def predict(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Images, folders or globs.")],
    model: options.Model = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write a JSON line per image, with points.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table of counts.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Save pictures with points.")] = None,
    heatmap: Annotated[bool, typer.Option("--heatmap", help="With --save, draw a heat map instead.")] = False,
    labelme: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the points as labelme files, to correct.")
    ] = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    scale: options.Scale = None,
) -> None:
    """Count the people in photos."""
    if heatmap and not save:
        raise CrowdzooError("--heatmap needs --save DIR")
    counter = load(model, backend=backend, device=device, precision=precision)
    images = list(expand(sources))  # before anything is saved, so that no output is taken for an input
    labels = LabelmeSink(labelme) if labelme else None
    pictures = PictureSink(save, "heatmap" if heatmap else "points") if save else None
    sinks = [sink for sink in (CsvSink(csv) if csv else None, pictures, labels) if sink]
    failed = 0
    with progress_bar(total=len(images), unit="image") as bar:

        def report(error: ImageError) -> None:
            nonlocal failed
            failed += 1
            bar.clear()
            say(f"error: {printable(str(error))}")
            bar.update()

        for result in counter.stream(images, scale=scale, on_error=report):
            line = json.dumps(result.to_dict()) if as_json else f"{printable(result.source)}: {result.count}"
            print_above(bar, line)
            for sink in sinks:
                sink.write(result)
            bar.update()
    if labels and labels.kept:
        say(f"Kept {labels.kept} label files that were already in {labelme}.")
    if failed:
        if len(images) > 1:
            say(f"{failed} of {len(images)} inputs could not be counted.")
        raise typer.Exit(1)
