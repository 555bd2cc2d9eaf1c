from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.catalogue import find_model
from crowdzoo.errors import require
from crowdzoo.serve.commands import options


def export(
    model: options.Model = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write NAME.onnx.")] = None,
    data: options.CheckData = None,
) -> None:
    """Write a model as one ONNX file, or add the missing ONNX file to its folder."""
    require("export", "torch", "timm")
    from crowdzoo.export.folder import export_model
    from crowdzoo.training.evaluation import pictures_for_checks

    print(export_model(find_model(model), out, pictures_for_checks(data) if data else []))
