"""The commands of `crowdzoo`."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from crowdzoo.inputs.names import redacted
from crowdzoo.serve.commands import (
    bench,
    evaluate,
    export,
    import_checkpoint,
    label,
    models,
    predict,
    push,
    report,
    serve,
    train,
)


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        ctx.meta["typed"] = list(args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """A usage error quotes the argument at fault, which may be a camera's address in the wrong place."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            for argument in ctx.meta.get("typed", ()):
                typed = argument.partition("=")[2] if argument.startswith("--") else argument
                for quoted in (typed, repr(typed)[1:-1]) if redacted(typed) != typed else ():
                    error.message = error.message.replace(quoted, redacted(typed))
            raise


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("predict")(predict.predict)
app.command("report")(report.report)
app.command("models")(models.models)
app.command("eval")(evaluate.evaluate)
app.command("label")(label.label)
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
