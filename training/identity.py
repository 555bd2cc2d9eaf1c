"""What makes a resumed run the same run."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from crowdzoo.errors import CrowdzooError
from crowdzoo.results.shapes import Zone
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.recipe import Recipe, ScheduleSettings

_FOOTAGE = "footage:"
# A checkpoint's tensors depend on these.
_UNCHANGEABLE = ("--from", "network", "method.name", "optimizer.kind", "optimizer.frozen")
# No tensor depends on these.
_DECODING = ("network.repeats", "network.haze", "network.presence", "network.alignment")


@dataclass(frozen=True)
class Identity:
    data: str
    settings: dict[str, Any]
    changes: list[str]
    """Settings changed along the way, for the card."""

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        selection: Selection,
        started_from: str | None,
        masks: Sequence[Zone],
        footage: Sequence[str],
    ) -> "Identity":
        """`footage` is the files of a run with no labels, whose teacher may differ between its parts."""
        data = _footage_fingerprint(footage) if footage else selection.fingerprint()
        settings = _settings_of(recipe) | ({"--from": started_from} if started_from else {})
        return cls(data + "".join(repr(mask.polygon) for mask in masks), settings, [])

    def fixed_tables(self) -> dict[str, Any]:
        """The parts of a recipe that the run keeps, even where a later release has changed them."""
        network = {
            name.removeprefix("network."): value
            for name, value in self.settings.items()
            if name.startswith("network.")
        }
        return {
            "network": network,
            "method": {"teacher": self.settings.get("method.teacher", "")}
            if network.get("family") == "p2pnet"
            else {},
            "data": {"taught_share": self.settings.get("data.taught_share", 0.0)},
            "optimizer": {key: self.settings[f"optimizer.{key}"] for key in ("kind", "frozen")},
        }

    def continued_as(
        self, now: "Identity", step: int, method_fixes: tuple[str, ...], *, as_many_images: bool
    ) -> "Identity":
        # Some checkpoints hold a hash of the teacher's points. Only their number of images can be compared.
        is_unknowable = now.data.startswith(_FOOTAGE) and not self.data.startswith(_FOOTAGE)
        if not (as_many_images if is_unknowable else now.data == self.data):
            raise CrowdzooError("Cannot resume: the images or labels differ from those of the checkpoint")
        # A setting newer than the checkpoint had, in effect, its default.
        earlier = _settings_of(Recipe("", {}, {}, ScheduleSettings(steps=1))) | self.settings
        if "method.teacher" in now.settings:
            earlier.setdefault("method.teacher", "")
        changes, fixed = list(self.changes), {*_UNCHANGEABLE, *(f"method.{name}" for name in method_fixes)}
        for name in sorted(earlier.keys() | now.settings.keys()):
            before, after = (settings.get(name, "unset") for settings in (earlier, now.settings))
            if before != after:
                if {name, name.partition(".")[0]} & fixed and name not in _DECODING:
                    raise CrowdzooError(f"Cannot resume: {name} was {before}, and is now {after}")
                changes.append(f"{name} was {before} until step {step}")
        return replace(now, changes=changes)


def _footage_fingerprint(files: Sequence[str]) -> str:
    names_and_sizes = [(file.name, file.stat().st_size) for file in map(Path, files)]
    return _FOOTAGE + hashlib.sha256(ascii(names_and_sizes).encode()).hexdigest()


def _settings_of(recipe: Recipe) -> dict[str, Any]:
    sections = {name: table for name, table in asdict(recipe).items() if name not in ("name", "model")}
    return {f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()}
