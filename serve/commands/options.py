"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.backends import BACKENDS, PRECISIONS

Model = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help="A name from `crowdzoo models`, a folder, an .onnx or .engine file, or hf:OWNER/REPO.",
    ),
]
Backend = Annotated[str, typer.Option(metavar="B", help=f"auto, {', '.join(BACKENDS)}.")]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(metavar="P", help=f"auto, {', '.join(PRECISIONS)}.")]
Scale = Annotated[
    float | None,
    typer.Option(metavar="S", help="Resize by this factor for the network, in place of the model's choice."),
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON to standard output.")]
CheckData = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Images to check reduced precisions on.")
]
Public = Annotated[bool, typer.Option("--public", help="Let anyone see the Hub repository.")]
