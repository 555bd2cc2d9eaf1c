from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.errors import require
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import say


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE",
            help="A name from `crowdzoo models`, or a .toml file. --from needs none.",
            show_default=False,
        ),
    ] = "",
    data: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Images with labels. May be repeated.")
    ] = None,
    unlabeled: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Images or videos without labels. May be repeated."),
    ] = None,
    no_people: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Images with nobody in them.")
    ] = None,
    zones: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Learn nothing from this zone file's masks.")
    ] = None,
    start_from: Annotated[str | None, typer.Option("--from", metavar="M", help="Adapt this model.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="Fit the run into this time.")] = None,
    resume: Annotated[bool, options.flag("--resume", "Go on from the last checkpoint.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model folder. By default runs/RECIPE.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Install the result under this name.")] = None,
    labeled_list: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use the labels of the listed images only.")
    ] = None,
    validation_list: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Validate on the listed images.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe setting.")
    ] = None,
    device: options.Device = "auto",
    push: Annotated[str | None, typer.Option(metavar="REPO_ID", help="Upload the result to the Hub.")] = None,
    public: options.Public = False,
) -> None:
    """Train a model, or adapt one to your own camera."""
    require("train", "torch", "timm", "safetensors")
    from crowdzoo.training import run

    options_given = run.Run(
        recipe,
        data or (),
        unlabeled=unlabeled or (),
        no_people=no_people or (),
        labeled_list=labeled_list,
        validation_list=validation_list,
        start_from=start_from,
        minutes=minutes,
        resume=resume,
        out=out,
        name=name,
        settings=settings or (),
        device=device,
        push=push,
        public=public,
        zones=zones,
    )
    run.train(options_given, say)
