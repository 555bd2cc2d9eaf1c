"""Recipes: everything about a training run except its data, as TOML."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from crowdzoo._util.records import read_record
from crowdzoo._util.text import advice
from crowdzoo.catalogue import PAPER_MODELS
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ModelConfig, Resolution
from crowdzoo.models.decoding import Decoding

_FOLDER = Path(__file__).parent / "recipes"


def require_within(record: object, low: float, high: float, *names: str) -> None:
    for name in names:
        value = getattr(record, name)
        if not all(low <= item <= high for item in (value if isinstance(value, tuple) else (value,))):
            raise ValueError(f"{name} must be between {low:g} and {high:g}, not {value}")


def _require_ranges(record: object, *names: str) -> None:
    require_within(record, 0.05, 20, *names)
    for name in names:
        if len(getattr(record, name)) not in (0, 2):
            raise ValueError(f"{name} must be [least, most], or []")


@dataclass(frozen=True)
class SetSettings:
    """For the images of one set. A range that is left out is that of `[crops]`."""

    share: float = 0.0
    """Of the crops, relative to the other sets that have one."""
    scale: tuple[float, ...] = ()
    wide_scale: tuple[float, ...] = ()
    stretch: tuple[float, ...] = ()
    """For photos that were squeezed, and so are never used as they are."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "share")
        _require_ranges(self, "scale", "wide_scale", "stretch")


@dataclass(frozen=True)
class DataSettings:
    validation_share: float = 0.1
    """Of the labelled training images, held out where the dataset has no validation split."""
    labelled_share: float = 1.0
    """The other training images lose their labels."""
    max_side: int = 0
    """Larger images are shrunk to this long side. 0 leaves them."""
    favour_crowds: bool = False
    """Draw an image in proportion to the square root of its count, instead of each in turn."""
    favour_errors: bool = False
    """Among a set's images of under 12 people, draw more often those that were lately miscounted."""
    sets: dict[str, SetSettings] = field(default_factory=dict)
    """By the name of a corpus's set, or of a `--data` folder."""
    drawn_share: float = 0.0
    """Of the labelled crops, taken from drawn scenes."""
    clutter_share: float = 0.0
    """Of the labelled crops, taken from drawn pictures of nobody."""
    taught_share: float = 0.0
    """With --from and few labels: of the labelled crops, taken from images that the large model labels."""
    empty_share: float = 0.0
    sparse_share: float = 0.0
    """Of the labelled crops, kept for images of nobody and of under 12 people, if these would get less."""
    benchmark: str = ""
    benchmark_images: int = 0
    benchmark_names: str = ""
    """With `benchmark`: how many training images it has, and how they are named, to tell other data apart."""

    def __post_init__(self) -> None:
        shares = ("drawn_share", "clutter_share", "taught_share", "empty_share", "sparse_share")
        require_within(self, 0, 0.9, "validation_share", *shares)
        if sum(getattr(self, name) for name in shares) > 0.9:
            raise ValueError(f"{', '.join(shares)} must add up to 0.9 at most")
        require_within(self, 0.001, 1, "labelled_share")
        require_within(self, 0, 65_500, "max_side")


@dataclass(frozen=True)
class CropSettings:
    size: int = 128
    images: int = 8
    unlabelled_images: int = 0
    """0 takes as many as `images`."""
    per_image: int = 1
    scale: tuple[float, float] = (0.7, 1.3)
    wide_scale: tuple[float, float] = (0.4, 3.0)
    wide_share: float = 0.0
    """Of the images, scaled log-uniformly over `wide_scale` instead."""
    sparse_scale: tuple[float, ...] = ()
    """If given, the log-uniform range for labelled images of 0 to 11 people, in place of both above."""
    stretch: tuple[float, float] = (1.0, 1.0)
    """The range of the scale across, over the scale down."""
    mosaic: bool = False
    """Run four crops as one picture. A network that always sees borders miscounts large photos."""
    repeat: bool = False
    """An image too small for a crop at the chosen scale is repeated, instead of enlarged to fit."""
    native_share: float = 0.0
    """Of the images, not resampled at all. A network that never sees pixels that sharp overcounts them."""
    around_head_share: float = 0.0
    """Of the crops, placed so that they hold a randomly chosen head."""
    colour: float = 0.0
    """Brightness, contrast and saturation change by up to this share."""
    grey_share: float = 0.0
    fault_share: float = 0.0
    """Of the crops, for each fault of a camera, such as blur, haze, night and JPEG artefacts."""
    sharpen_share: float = 0.0
    tilt_share: float = 0.0
    """Of the crops, turned by up to 20 degrees."""
    edge_share: float = 0.0
    """Of the crops, grey past a right or lower edge, as a network pads a picture."""

    def __post_init__(self) -> None:
        if self.size < 32 or self.size % 32:
            raise ValueError("size must be a multiple of 32")
        require_within(self, 1, 4096, "images", "per_image")
        require_within(self, 0, 4096, "unlabelled_images")
        _require_ranges(self, "scale", "wide_scale", "sparse_scale", "stretch")
        require_within(self, 0, 1, "wide_share", "native_share", "around_head_share", "tilt_share")
        require_within(self, 0, 1, "colour", "grey_share", "fault_share", "sharpen_share", "edge_share")


@dataclass(frozen=True)
class OptimizerSettings:
    kind: Literal["adam", "muon"] = "adam"
    rate: float = 1e-4
    backbone_rate: float = 1e-5
    block_decay: float = 1.0
    """Below 1, the backbone is left to Adam, and each block's rate is this share of the next one's."""
    weight_decay: float = 0.0
    clip: float = 0.1
    frozen: tuple[str, ...] = ()
    """Layers, by their full names, that keep their weights and statistics."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1e9, "rate", "backbone_rate", "weight_decay", "clip")
        require_within(self, 0.1, 1, "block_decay")


@dataclass(frozen=True)
class ScheduleSettings:
    steps: int = 0
    epochs: int = 0
    """Used where `steps` is 0. An epoch is a pass over the unlabelled images, or else the labelled ones."""
    warmup_steps: int = 0
    decay_share: float = 0.0
    """The learning rate falls to zero over this last share of the run."""
    average_decay: float = 0.0
    """The model is a moving average of the weights. 0 takes the weights as they are."""
    fixed_statistics_from: float = 1.0
    """From this share of the run, BatchNorm2d uses its running statistics, as it does in prediction."""
    statistics_batches: int = 0
    """At the end, BatchNorm2d's statistics are measured anew on the unspoiled crops of this many steps."""
    validations: int = 10
    keep: Literal["best", "last"] = "best"
    """By validation MAE."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    """On a GPU. It takes a minute or two, which a long run earns back."""
    checkpoint_seconds: float = 30.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.steps < 1 and self.epochs < 1:
            raise ValueError("steps or epochs must be positive")
        require_within(self, 0, 1, "decay_share", "average_decay", "fixed_statistics_from")
        require_within(self, 0, 2**31, "steps", "warmup_steps", "validations", "checkpoint_seconds", "seed")
        require_within(self, 0, 10_000, "statistics_batches")


@dataclass(frozen=True)
class ModelSettings:
    description: str = ""
    terms: str = "The terms of the images that it was trained on apply to these weights."
    resolution: Resolution = "native"
    tile: int = 1280
    decoding: Decoding = field(default_factory=Decoding)
    storage: Literal["fp32", "fp16", "int8"] = "fp32"
    imagenet: bool = True
    """Start the backbone from ImageNet weights."""
    shared_layers_from: str = ""
    """Then take from this model each layer that has the same name and shape."""
    donor_share: float = 0.0
    """The finished weights move this far back towards that model's, which keeps more of what it knew."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "donor_share")
        ModelConfig("", {}, {}, self.resolution, self.tile)  # refuse now what the finished model would


@dataclass(frozen=True)
class Recipe:
    name: str
    network: dict[str, Any]
    method: dict[str, Any]
    """`name` picks the method; the other keys are its settings."""
    schedule: ScheduleSettings
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    crops: CropSettings = field(default_factory=CropSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)

    @property
    def resolution(self) -> Resolution:
        """At which crops are cut. An `auto` model learns at the size of its first look."""
        return self.data.max_side or ("auto" if self.model.resolution == "auto" else "native")


def recipe_names() -> list[str]:
    return sorted({file.stem for file in _FOLDER.glob("[!_]*.toml")} | set(PAPER_MODELS))


def load_recipe(
    recipe: str, overrides: Sequence[str] = (), *, adapting: bool = False, kept: dict[str, Any] | None = None
) -> Recipe:
    """A recipe's name or file. Each override is `section.key=value`, with the value in TOML.

    `kept` are a resumed run's tables, which stand in for those of the built-in recipes.
    """
    table = _read(recipe, (), kept or {})
    table.pop("few_labels", None)
    adaptation = table.pop("adaptation", {})
    if adapting:
        table = _merged(table, adaptation)
    for override in overrides:
        table = _merged(table, parse_override(override))
    return read_record(Recipe, table | {"name": Path(recipe).name.removesuffix(".toml")}, recipe)


def _read(recipe: str, chain: tuple[str, ...], kept: dict[str, Any]) -> dict[str, Any]:
    if recipe in chain:
        raise CrowdzooError(f"{recipe} extends itself")
    if recipe in PAPER_MODELS and recipe.endswith(("-5", "-10")):
        base, _, per_cent = recipe.rpartition("-")
        table = _merged(_read(base, chain, kept), {"data": {"labelled_share": int(per_cent) / 100}})
        return _merged(table, table.get("few_labels", {}))
    file = Path(recipe) if recipe.endswith(".toml") else _FOLDER / f"{recipe}.toml"
    if not file.is_file():
        raise CrowdzooError(
            f"{recipe} is not a recipe's name or a .toml file. {advice(recipe, recipe_names())}"
        )
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise CrowdzooError(f"{file} is not valid UTF-8 TOML: {error}") from error
    if parent := str(table.pop("extends", "")):
        parent = str((file.parent / parent).resolve()) if parent.endswith(".toml") else parent
        table = _merged(_read(parent, (*chain, recipe), kept), table)
    family = table.get("network", {}).get("family") if file.parent == _FOLDER else None
    if kept and family and kept["network"].get("family") == family:
        return _merged(table, kept | {"adaptation": kept}) | {"network": kept["network"]}
    return table


def parse_override(override: str) -> dict[str, Any]:
    key, _, value = override.partition("=")
    for spelling in (value, f"'{value.strip()}'"):  # a shell takes the quotes off a word
        try:
            return tomllib.loads(f"{key}={spelling}") if value else tomllib.loads(key)
        except tomllib.TOMLDecodeError:
            continue
    raise CrowdzooError(f"Cannot read the setting {override!r}. Write it like schedule.steps=2000")


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
