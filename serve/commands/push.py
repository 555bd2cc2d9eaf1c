from typing import Annotated

import typer

from crowdzoo import CrowdzooError
from crowdzoo.catalogue import find_model
from crowdzoo.serve.commands import options


def push(
    model: Annotated[str | None, typer.Argument(metavar="M", help="A model's name or folder.")] = None,
    repository: Annotated[str | None, typer.Argument(metavar="REPO_ID", help="OWNER/REPO.")] = None,
    zoo: Annotated[
        str | None, typer.Option(metavar="NAMESPACE", help="Push every bundled and paper model instead.")
    ] = None,
    public: options.Public = False,
) -> None:
    """Upload a model to the Hugging Face Hub, and print the --model that names it."""
    from crowdzoo.export import publish

    if model and repository and not zoo:
        print(publish.push(find_model(model), repository, public=public))
    elif zoo and not model:
        for pushed in publish.push_zoo(zoo, public=public):
            print(pushed, flush=True)
    else:
        raise CrowdzooError("Write: crowdzoo push MODEL OWNER/REPO, or crowdzoo push --zoo NAMESPACE")
