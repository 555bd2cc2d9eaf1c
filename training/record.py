"""How a model was trained, as its config and card tell it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from crowdzoo.models.stored import StoredModel
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.loop import Loop
from crowdzoo.training.processes import Processes
from crowdzoo.training.recipe import Recipe


def training_record(
    recipe: Recipe, selection: Selection, loop: Loop, processes: Processes, start: StoredModel | None
) -> dict[str, Any]:
    state, device = loop.state, processes.device
    if start:  # its network is trained, whatever the recipe's
        recipe = replace(recipe, network=loop.method.network.architecture())
    weights = "ImageNet weights" if recipe.model.imagenet else "random weights"
    if donor := Path(recipe.model.shared_layers_from).name:  # a card must not give away its owner's folders
        weights = f"{donor} in the layers that they share, else {weights}"
    processor = f"CPU, threads: {torch.get_num_threads()}"
    data = selection.record()
    semi_supervised = bool(selection.unlabelled) and loop.method.uses_unlabelled
    return {
        "method": loop.method.describe(semi_supervised),
        "started_from": start.config.name if start else weights,
        "data": data if semi_supervised else data | {"unlabelled": {}},
        "steps": state.step,
        "planned_steps": loop.total_steps,
        "kept_step": state.best_step or state.step,
        "minutes": round(state.seconds / 60, 1),
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        "processes": processes.count,
        "precision": loop.precision,
        "recipe": asdict(replace(recipe, model=replace(recipe.model, shared_layers_from=donor))),
    }
