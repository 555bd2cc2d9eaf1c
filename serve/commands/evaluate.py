import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from crowdzoo import CrowdzooError, list_models, load
from crowdzoo.catalogue import find_model
from crowdzoo.errors import require
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import print_table, say

_COLUMNS = {
    "images": "Images",
    "mae": "MAE",
    "rmse": "RMSE",
    **{
        f"{name}_{px}": f"{title}@{px}"
        for px in (4, 8)
        for name, title in (("precision", "P"), ("recall", "R"), ("f1", "F1"))
    },
    "coverage": "In range %",
    "width": "Width %",
}


def evaluate(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A dataset, or a folder of labelled images.")],
    model: options.Model = None,
    split: Annotated[
        Literal["train", "val", "test"] | None, typer.Option(help="By default test, else val, else all.")
    ] = None,
    no_people: Annotated[bool, options.flag("--no-people", "Nobody is in any of the images.")] = False,
    zones: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score nobody in this zone file's masks.")
    ] = None,
    as_json: options.Json = False,
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save per-image results and a predicted-against-true plot."),
    ] = None,
    record: Annotated[bool, options.flag("--record", "Add the figures to the model's card.")] = False,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    scale: options.Scale = None,
) -> None:
    """Measure counting and localization errors on labelled images."""
    from crowdzoo.training import evaluation
    from crowdzoo.training.labels.dataset import find_dataset
    from crowdzoo.training.labels.masking import masked, read_masks

    if record and zones:
        raise CrowdzooError("--record takes no --zones: the card's figures must be for whole images")
    if record:
        require("export", "torch", "onnx")
        bundled = [entry.name for entry in list_models() if entry.status == "bundled"]
        if scale is not None or model in (None, *bundled) or not find_model(model).folder:
            raise CrowdzooError("--record needs a --model of your own, as a folder, at the model's own scale")
    dataset = find_dataset(data, nobody=no_people)
    chosen, samples = evaluation.evaluation_split(dataset, split)
    samples = masked(samples, read_masks(zones, dataset.samples))
    counter = load(model, backend=backend, device=device, precision=precision)
    which = f"{chosen} images" if dataset.has_splits else "images"
    which += f", {sum(bool(sample.masks) for sample in samples)} of them with masks" if zones else ""
    say("\n".join([*dataset.describe(), f"Scoring {counter!r} on {len(samples)} {which}."]))
    scored = evaluation.evaluate(counter, samples, scale=scale, progress=True)
    if as_json:
        print(json.dumps({"model": counter.config.name} | scored.to_dict()))
    else:
        groups = scored.groups | ({"all": scored.overall} if len(scored.groups) > 1 else {})
        print_table(
            ["Data", *_COLUMNS.values()], [[n, *(f[key] for key in _COLUMNS)] for n, f in groups.items()]
        )
    if save:
        say("Saved {} and {}".format(*scored.save(save)))
    if record:
        from crowdzoo.export.folder import record_results

        suffix = f" {chosen}" if dataset.has_splits else ""
        record_results(find_model(model), {name + suffix: figures for name, figures in scored.groups.items()})
