"""What makes a resumed run the same run."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.data.selection import Selection
from crowdzoo.training.recipe import Recipe

# A checkpoint's tensors depend on these.
_UNCHANGEABLE = (
    "--from",
    "network.",
    "method.name",
    "method.framework",
    "optimizer.kind",
    "optimizer.frozen",
)


@dataclass(frozen=True)
class Identity:
    data: str
    settings: dict[str, Any]
    changes: list[str]
    """Settings changed along the way, for the card."""

    @classmethod
    def of(cls, recipe: Recipe, selection: Selection, started_from: str | None) -> "Identity":
        sections = {name: table for name, table in asdict(recipe).items() if name not in ("name", "model")}
        settings = {
            f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()
        }
        return cls(selection.fingerprint(), settings | ({"--from": started_from} if started_from else {}), [])

    def continued_as(self, now: "Identity", step: int) -> "Identity":
        if now.data != self.data:
            raise CrowdzooError("Cannot resume: the images or labels differ from those of the checkpoint")
        changes = list(self.changes)
        for name in sorted(self.settings.keys() | now.settings.keys()):
            before, after = (settings.get(name, "unset") for settings in (self.settings, now.settings))
            if before != after:
                if name.startswith(_UNCHANGEABLE):
                    raise CrowdzooError(f"Cannot resume: {name} was {before}, and is now {after}")
                changes.append(f"{name} was {before} until step {step}")
        return replace(now, changes=changes)
