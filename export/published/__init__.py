"""Checkpoints in their authors' layouts, turned into model folders. Each layout is a module with `read`."""

from pathlib import Path

from crowdzoo._util.plugins import modules_of
from crowdzoo.errors import CrowdzooError
from crowdzoo.export.folder import complete_folder, require_no_model, write_folder
from crowdzoo.export.published.layout import Imported
from crowdzoo.inputs.picture import Picture
from crowdzoo.models.stored import StoredModel
from crowdzoo.nets.checkpoints import read_tensors


def import_checkpoint(
    checkpoint: Path, folder: Path, pictures: list[tuple[Picture, int | None]] | None = None
) -> StoredModel:
    """With pictures, reduced precisions are checked on them before `auto` may use one."""
    require_no_model(folder)
    network, title, terms, settings = read_network(checkpoint)
    config = network.config(
        folder.resolve().name,
        description=f"{title}, imported from a checkpoint in its authors' layout.",
        terms=f"The checkpoint's own terms apply. {terms}".strip(),
        training={"imported_from": checkpoint.name},
        **settings or {},
    )
    return complete_folder(write_folder(folder, network, config), pictures or [])


def read_network(checkpoint: Path) -> Imported:
    tensors, layouts = read_tensors(checkpoint), [m for m in modules_of(__name__) if hasattr(m, "read")]
    for layout in layouts:
        if imported := layout.read(tensors, checkpoint):
            return imported
    names = ", ".join(layout.__name__.rpartition(".")[2] for layout in layouts)
    raise CrowdzooError(f"{checkpoint} is in none of the layouts that can be imported: {names}")
