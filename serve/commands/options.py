"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.backends import BACKENDS, PRECISIONS

Model = Annotated[
    str | None,
    typer.Option(metavar="M", help="A name from `crowdzoo models`, a model folder or an .onnx file."),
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
    Path | None, typer.Option("--data", metavar="DIR", help="Images on which to check bf16 and fp16.")
]
