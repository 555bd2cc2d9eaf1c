"""A model's card, written from its config alone."""

import json
import re
import shlex
from typing import Any

from crowdzoo._util.text import markdown_table, markdown_text
from crowdzoo.models.config import ModelConfig

_COLUMNS = {"images": "Images", "mae": "MAE", "rmse": "RMSE", "f1_4": "F1 at 4 px", "f1_8": "F1 at 8 px"}
_INDEXED = ("mae", "rmse", "f1_8")


def write_card(config: ModelConfig, address: str | None = None) -> str:
    """`address` is the `--model` that the card's reader would use."""
    sections = [
        _front_matter(config),
        f"# {markdown_text(config.name)}",
        markdown_text(config.description),
        f"    crowdzoo predict photo.jpg --model {shlex.quote(' '.join((address or config.name).split()))}",
        *_results(config),
        *_training(config.training),
        "## Terms",
        markdown_text(config.terms),
        "crowdzoo's code is under Apache-2.0, which does not cover these weights.",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _front_matter(config: ModelConfig) -> str:
    """The Hub's metadata. JSON is valid YAML, and keeps the user's names as text."""
    results = [
        {
            "task": {"type": "keypoint-detection", "name": "Crowd counting and localization"},
            "dataset": {"type": re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or "own", "name": name},
            "metrics": [
                {"type": k, "name": _COLUMNS[k], "value": figures[k]}
                for k in _INDEXED
                if figures.get(k) is not None
            ],
        }
        for name, figures in config.results.items()
    ]
    fields: dict[str, Any] = {
        "library_name": "crowdzoo",
        "license": "other",
        "tags": ["crowd-counting", "crowd-localization"],
    }
    fields |= {"model-index": [{"name": config.name, "results": results}]} if results else {}
    return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items()), "---"])


def _results(config: ModelConfig) -> list[str]:
    sections = []
    if config.results:
        rows = [[name, *(figures.get(key) for key in _COLUMNS)] for name, figures in config.results.items()]
        sections += ["## Results", markdown_table(["Data", *_COLUMNS.values()], rows)]
    if config.precision_check:
        rows = [
            [
                name,
                figures["images"],
                figures["total_count"],
                figures["mae"],
                "yes" if name in config.precisions else "no",
            ]
            for name, figures in config.precision_check.items()
        ]
        sections += [
            "## Precisions",
            "bf16 and fp16 are simulated by rounding each heavy layer's inputs and weights. "
            "`auto` uses one only if the total count and the MAE stay within 1%, or 3% for int8.",
            markdown_table(["Precision", "Images", "Total count", "MAE", "Allowed for auto"], rows),
        ]
    return sections


def _training(record: dict[str, Any]) -> list[str]:
    if "recipe" not in record:
        return (
            ["## Origin", markdown_table(["Item", "Value"], [list(item) for item in record.items()])]
            if record
            else []
        )
    data, recipe = record["data"], record["recipe"]
    drawn = recipe["data"]["drawn_share"] + recipe["data"]["clutter_share"]
    rows = [
        ["Method", record["method"]],
        ["Started from", record["started_from"]],
        ["Labelled images", f"{_counts(data['labelled'])}; {data['heads']:,} heads"],
        ["Labelled images chosen by", data.get("labelled_by")],
        ["Pictures drawn by crowdzoo", f"{drawn:.1%} of the labelled crops" if drawn else None],
        ["Unlabelled images", _counts(data["unlabelled"])],
        ["Held out for validation", _counts(data["validation"])],
        ["Left out as copies of test images", ", ".join(data["left_out"])],
        ["Steps", f"{record['steps']:,} of the recipe's {record['planned_steps']:,}"],
        ["Weights kept", f"step {record['kept_step']:,}, the {recipe['schedule']['keep']}"],
        ["Time", f"{record['minutes']} minutes in {record['precision']}"],
        ["Hardware", f"{record['processes']} x {record['hardware']}"],
        ["Settings changed on resuming", "; ".join(record["changes"])],
    ]
    settings = [
        f"    {section}.{key} = {json.dumps(value)}"
        for section, table in recipe.items()
        if section not in ("name", "model")
        for key, value in table.items()
    ]
    return [
        "## Training",
        markdown_table(["Item", "Value"], [row for row in rows if row[1]]),
        f"The recipe, {markdown_text(recipe['name'])}, as it was run:",
        "\n".join(settings),
    ]


def _counts(groups: dict[str, int]) -> str:
    return ", ".join(f"{count} from {group}" for group, count in groups.items())
