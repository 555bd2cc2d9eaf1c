from pathlib import Path
from typing import Annotated, Literal

import typer

from crowdzoo import CrowdzooError, ImageError, load
from crowdzoo.inputs.sources import expand, may_be_camera
from crowdzoo.predictor.prelabel import MINUTES, prelabel
from crowdzoo.serve.commands import options
from crowdzoo.serve.interrupts import Interrupts
from crowdzoo.serve.terminal import printable, say
from crowdzoo.sinks.prelabels import FRAMES, MODEL_LABELLED, MOST_FRAMES

_NEXT_STEPS = {
    "labelme": "Correct them with: labelme {out}",
    "cvat": (
        "In CVAT, make a task of the pictures, with the text of {setup} as its raw labels.\n"
        "Upload {labels} as 'CVAT 1.1', correct it, export as 'CVAT for images 1.1', and unzip that in {out}."
    ),
    "label-studio": (
        "In Label Studio, make a project with the text of {setup} as its labeling interface.\n"
        "Import {labels}, correct and submit each task, and export as JSON into {out}."
    ),
}


def label(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Videos, camera numbers, URLs, photos, folders or globs."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures and their labels.")],
    format: Annotated[
        Literal["labelme", "cvat", "label-studio"],
        typer.Option(help="The tool that you will correct them in."),
    ] = "labelme",
    frames: Annotated[
        int, typer.Option(metavar="N", min=1, max=MOST_FRAMES, help="Pick this many of each video or camera.")
    ] = FRAMES,
    minutes: Annotated[float, typer.Option(metavar="N", help="Watch cameras for this long.")] = MINUTES,
    model: options.Model = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    scale: options.Scale = None,
) -> None:
    """Pick busy, varied frames and mark their heads, for you to correct and train on."""
    errors = []

    def report(error: ImageError) -> None:
        errors.append(error)
        with interrupts.held():
            say(f"error: {printable(str(error))}")

    with Interrupts() as interrupts:
        counter = load(model, backend=backend, device=device, precision=precision)
        interrupts.begin_writing()
        if any(map(may_be_camera, expand(sources))):
            say(f"Watching for {minutes:g} minutes. Ctrl-C ends it sooner.")
        try:
            done = prelabel(
                counter,
                sources,
                out,
                format=format,
                frames=frames,
                minutes=minutes,
                scale=scale,
                on_error=report,
                progress=True,
                while_writing=interrupts.held,
            )
        except KeyboardInterrupt:
            say(f"Stopped. The best frames so far, if any, are in {out}.")
            raise
    if not done.pictures:
        raise CrowdzooError("There was no picture to label")
    counts = done.pictures.values()
    if len(counts) > 1:
        say(f"{out} has {len(counts)} pictures to correct, with {min(counts):,} to {max(counts):,} heads.")
    else:
        say(f"{out} has one picture to correct.")
    if done.kept:
        say(f"Kept {done.kept} label files that were already there.")
    setup, *labels = [str(out / file.name) for file in done.files] or [""]
    say(_NEXT_STEPS[format].format(out=out, setup=setup, labels=" and ".join(labels)))
    say(f"A picture counts once you change a point in it, or remove its mark '{MODEL_LABELLED}'.")
    if errors:
        raise typer.Exit(1)
