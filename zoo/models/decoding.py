"""The constants that turn a network's maps into heads. A model's config stores every one.

A folder of format version 1 has none, and gets these defaults. So no default may ever change: give a new
model new values in its recipe. tests/models/test_frozen.py holds them to it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Repeats:
    """In the graph: how far a point's score falls where a surer one is near."""

    strength: float = 0.7
    radius: float = 9.0
    """In pixels. With sizes, this is the least."""
    radius_in_heads: float = 0.0
    reaches: tuple[int, ...] = ()
    """In cells, rising: the further squares in which a large head looks for a surer point."""
    sharpness: float = 40.0
    """Being surer is a soft step, so that runtimes agree on near ties."""


@dataclass(frozen=True)
class Haze:
    """In the graph: a cell counts not at all where those around it sum to `none`, and fully at `whole`."""

    cells: int = 5
    none: float = 0.0
    whole: float = 0.0

    def __post_init__(self) -> None:
        if self.cells < 1 or self.cells % 2 == 0 or not (0 <= self.none < self.whole or not self.whole):
            raise ValueError("cells must be odd, and none below whole")


@dataclass(frozen=True)
class Presence:
    """In the graph of a network with a context: how its presence logits lower the count."""

    doubt: float = -2.0
    """The logit at which heads count half."""
    steepness: float = 2.0
    doubt_of_many: float = 3.0
    many: tuple[float, float] = (2.0, 20.0)
    packed: tuple[float, float] = (60.0, 150.0)
    """Heads within reach, over which that extra doubt comes, and over which it goes."""
    cells: int = 4
    reach: int = 12
    """How far past its own edge a presence cell answers for, in the head's cells."""
    sure_cells: int = 9
    """The side of the square in which some point must reach the network's `sure_score`."""


@dataclass(frozen=True)
class Placing:
    """Points from a density map."""

    faintest: float = 0.01
    """Of the densest cell's value, or of one person. Fainter cells place nobody."""
    nearest: int = 4
    rounds: int = 8
    spread: float = 4.0
    """In pixels: about a head's width in the training targets."""
    pull: tuple[float, float] = (0.2, 5.0)
    full_score: float = 0.5


@dataclass(frozen=True)
class BySizes:
    """`auto` resolution for a model that gives sizes, which are here in pixels as the network saw them."""

    smallest: float = 8.0
    """A picture is looked at more closely while this quantile of its heads is smaller."""
    shrunk_quantile: float = 0.25
    enlarged_quantile: float = 0.5
    enlarged_pixels: int = 1_100_000
    """The most that a picture is enlarged to, at twice its size."""
    searched_scale: float = 0.5
    """A picture that seems empty is looked at up to this scale."""
    largest: float = 100.0
    """The network grows unsure of a larger head, which a glance at the picture shrunk then finds."""
    glance_side: int = 224
    few: float = 12.0
    """The sum of scores from which a picture is a crowd, and needs no glance."""
    sure: float = 0.7
    credible: float = 0.6
    worthwhile_gain: float = 1.05


@dataclass(frozen=True)
class ByScores:
    """`auto` resolution for any other model. Scores are means over a picture's heads."""

    enlarged_pixels: int = 500_000
    enlargements: tuple[float, ...] = (1.5, 2.0)
    steps_back: int = 3
    shortest_side: int = 40
    block: int = 32
    roomy: int = 2
    packed: int = 7
    """Heads in a block."""
    roomy_quantile: float = 0.75
    packed_quantile: float = 0.5
    sure: float = 0.8
    settled: float = 0.7
    credible: float = 0.6
    break_even: float = 0.4
    worthwhile_gain: float = 1.12


@dataclass(frozen=True)
class Brightening:
    lit_level: int = 100
    """A picture is dark if the first of these shares of it is below this."""
    shares: tuple[float, float] = (0.95, 0.995)
    power: float = 1.5
    most_gain: float = 4.0
    samples_a_side: int = 96
    burnt_level: int = 256
    """From this level a pixel is a lamp or a caption, which has no detail to lose."""


@dataclass(frozen=True)
class Grain:
    """A dark camera's noise adds up to people, none of whom the network is sure of."""

    dark_level: float = 70.0
    sure: float = 0.4
    """A picture whose mean is below that level holds nobody, unless some point scores this."""


@dataclass(frozen=True)
class Decoding:
    """Those that act outside the graph. The others are settings of the network."""

    first_look_pixels: int = 2_200_000
    """`auto` halves a picture until it has no more than these. Full HD is seen as it is."""
    zoom: float = 1.0
    """It enlarges any other picture by this, for a model that has the time and counts better so."""
    tile_margin: int = 192
    by_sizes: BySizes = BySizes()
    by_scores: ByScores = ByScores()
    placing: Placing = Placing()
    brightening: Brightening | None = None
    grain: Grain | None = None

    def __post_init__(self) -> None:
        if self.first_look_pixels < 1024 or self.tile_margin not in (64, 128, 192):
            raise ValueError("first_look_pixels must be at least 1024, and tile_margin 64, 128 or 192")
        if not 1 <= self.zoom < 2:
            raise ValueError("zoom must be at least 1, and below 2")
