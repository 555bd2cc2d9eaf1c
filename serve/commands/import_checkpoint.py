from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.errors import require
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import say


def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="A P2PNet or TMTB checkpoint in its authors' layout.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    data: options.CheckData = None,
) -> None:
    """Turn a published checkpoint into a model folder."""
    require("export", "torch", "timm", "onnx", "onnxscript", "onnxruntime")
    from crowdzoo.export import published
    from crowdzoo.training.evaluation import pictures_for_checks

    published.import_checkpoint(checkpoint, out, pictures_for_checks(data) if data else [])
    say(f"Count with it: crowdzoo predict PHOTO --model {out}")
