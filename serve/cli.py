"""The `crowdzoo` command."""

import io
import sys
from typing import Annotated

import typer

from crowdzoo.errors import CrowdzooError
from crowdzoo.serve.commands import (
    bench,
    evaluate,
    export,
    import_checkpoint,
    models,
    predict,
    push,
    serve,
    train,
)
from crowdzoo.serve.terminal import say

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("predict")(predict.predict)
app.command("models")(models.models)
app.command("eval")(evaluate.evaluate)
app.command("train")(train.train)
app.command("export")(export.export)
app.command("import")(import_checkpoint.import_checkpoint)
app.command("push")(push.push)
app.command("bench")(bench.bench)
app.command("serve")(serve.serve)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"crowdzoo {version('crowdzoo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Count a crowd and mark every head."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text
    try:
        app(arguments, prog_name="crowdzoo")
    except CrowdzooError as error:
        say(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
