import json
from dataclasses import asdict

from crowdzoo import list_models
from crowdzoo.catalogue import DEFAULT_MODEL
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import print_table


def models(as_json: options.Json = False) -> None:
    """List the models, and which of them have weights."""
    listing = [
        {
            "name": entry.name,
            "status": entry.status,
            "default": entry.name == DEFAULT_MODEL,
            "folder": str(entry.folder) if entry.folder else None,
            "description": config.description
            if (config := entry.config)
            else f"crowdzoo train {entry.name} --data DIR",
            "config": asdict(config) if config else None,
        }
        for entry in list_models()
    ]
    if as_json:
        print(json.dumps(listing))
        return
    rows = [
        [m["name"], f"{m['status']}{', default' if m['default'] else ''}", m["description"]] for m in listing
    ]
    print_table(["Name", "Weights", "About"], rows)
