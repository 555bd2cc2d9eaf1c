"""The constants of a model's ranges, which its config stores."""

from dataclasses import dataclass

CLUES = ("always", "few", "crowd", "unsure", "tiny", "blur", "dark")


@dataclass(frozen=True)
class Calibration:
    low: dict[str, float]
    high: dict[str, float]
    """Each end's weight for each clue."""
    photos: int = 0
    """How many it was calibrated on, before they were spoiled."""
    few: float = 4.0
    small_head: float = 8.0
    sharp: float = 0.45
    lit: float = 70.0

    def __post_init__(self) -> None:
        weights = [*self.low.items(), *self.high.items()]
        if not all(name in CLUES and abs(weight) < 50 for name, weight in weights):
            raise ValueError(f"low and high must give weights under 50 to some of {', '.join(CLUES)}")
        if not min(self.few, self.small_head, self.sharp, self.lit) > 0:
            raise ValueError("few, small_head, sharp and lit must be positive")
