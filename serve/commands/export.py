import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from crowdzoo.catalogue import find_model
from crowdzoo.errors import CrowdzooError, require
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import say


def export(
    model: options.Model = None,
    trt: Annotated[bool, options.flag("--trt", "Also build a TensorRT engine.")] = False,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        typer.Option(help="By default fp32, and fp16 for an engine. int8 needs --data."),
    ] = None,
    data: options.CheckData = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Take this image size only.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=256, help="Take this batch size only.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the files.")] = None,
) -> None:
    """Write a model as one ONNX file, and as a TensorRT engine if asked."""
    require("export", "torch", "timm", "onnx", "onnxscript", "onnxruntime")
    from crowdzoo.export.deploy import export_model
    from crowdzoo.training.evaluation import pictures_for_checks

    sides = re.fullmatch(r"\s*(\d{1,5})\s*[xX*\u00d7,]\s*(\d{1,5})\s*", size or "")
    if size and not sides:
        raise CrowdzooError(f"Write --size as WIDTHxHEIGHT, such as 1920x1080, not {size}")
    files = export_model(
        find_model(model),
        out,
        precision=precision,
        pictures=pictures_for_checks(data) if data else [],
        size=(int(sides[1]), int(sides[2])) if sides else None,
        batch=batch,
        trt=trt,
        say=say,
    )
    print(*files, sep="\n")
