"""Follow heads from frame to frame by position, size and motion, with a Kalman filter for each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.results.matching import Places, assign, nearest, shared_shifts
from crowdzoo.results.result import Result

# Lengths are in head diameters, and times in seconds.
_JITTER = 0.25
_FIRST_SPEED, _SPEED_IN_A_CROWD = 8.0, 1.0  # how far a new track's speed may be from the guess
_ACCELERATION, _TURNING = 1.5, 0.3  # how much a velocity changes in a second: outright, and of itself
_MEMORY = 2.0  # long enough to pass behind a pillar
_MISSES_PER_SIGHTING = 2  # so a false head is soon forgotten
_FEWEST_SIGHTINGS, _SEEN_SHARE = 3, 0.5
_LATELY, _PRESENT = 0.3, 0.55  # the last frame's weight in a track's presence; the least that counts

_REACH = 3.5  # standard deviations
_CANDIDATES = 6
_NEWCOMERS = 0.007  # the chance, in each head's room, of a head that has no track
_FLICKER_WEIGHT = 0.3
_SIZE_SPREAD, _SIZE_DRIFT = 0.35, 0.3  # of its logarithm; of each new measurement
_SMALLEST_HEAD = 4  # pixels
# Without sizes, a head is taken for half of its gap, up to this share of the picture's diagonal.
_LARGEST_GUESS = 1 / 50

_TRACK = np.dtype(
    [
        ("place", complex),
        ("velocity", complex),
        ("place_variance", float),
        ("covariance", float),
        ("velocity_variance", float),
        ("size", float),
        ("sightings", int),
        ("frames", int),
        ("misses", int),
        ("unseen", float),
        ("presence", float),
    ]
)


class Heads(NamedTuple):
    """One frame's. A place is x + iy, in pixels."""

    places: Places
    sizes: NDArray[np.float64]
    gaps: NDArray[np.float64]
    """The distance to each one's neighbours."""
    are_measured: bool

    @classmethod
    def of(cls, result: Result) -> "Heads":
        diagonal = np.hypot(result.width, result.height)
        gaps = result.gaps().clip(1, diagonal / 4)
        guesses = (gaps / 2).clip(max=_LARGEST_GUESS * diagonal)
        sizes = guesses if result.sizes is None else result.sizes.astype(float)
        return cls(
            result.points @ np.array([1, 1j]), sizes.clip(_SMALLEST_HEAD), gaps, result.sizes is not None
        )


class Tracks:
    def __init__(self) -> None:
        self.table = np.zeros(0, _TRACK)

    @property
    def are_people(self) -> NDArray[np.bool_]:
        """Those seen often, and lately. Over the frames, what only flickers would outnumber the crowd."""
        table = self.table
        fewest = np.maximum(_FEWEST_SIGHTINGS, _SEEN_SHARE * table["frames"])
        return (table["sightings"] >= fewest) & (table["presence"] >= _PRESENT)

    def follow(self, heads: Heads, seconds: float) -> NDArray[np.bool_]:
        """Take in a frame, and say which tracks remain. They keep their order, before the new ones."""
        if len(self.table) and len(heads.places):
            self._follow_the_crowd(heads, seconds)
        table = self.table
        self._predict(seconds)
        own, found = self._match(heads)
        self._correct(own, heads.places[found], heads.sizes[found])
        kept = (table["unseen"] <= _MEMORY) & (table["misses"] <= _MISSES_PER_SIGHTING * table["sightings"])
        new = np.delete(np.arange(len(heads.places)), found)
        self.table = np.concatenate([table[kept], _begun(heads.places[new], heads.sizes[new])])
        return kept

    def _follow_the_crowd(self, heads: Heads, seconds: float) -> None:
        """A track that was seen once has no speed of its own yet."""
        table = self.table
        seen = np.flatnonzero(table["misses"] == 0)
        new = table["sightings"][seen] == 1
        shifts = shared_shifts(table["place"][seen], new, heads.places, heads.gaps)
        led = seen[new][np.isfinite(shifts)]
        table["velocity"][led] = shifts[np.isfinite(shifts)] / seconds
        table["velocity_variance"][led] = (_SPEED_IN_A_CROWD * table["size"][led]) ** 2

    def _predict(self, seconds: float) -> None:
        table = self.table
        wander = (_ACCELERATION * table["size"] + _TURNING * np.abs(table["velocity"])) ** 2 * seconds
        table["place"] += table["velocity"] * seconds
        table["place_variance"] += seconds * (
            2 * table["covariance"] + seconds * (table["velocity_variance"] + wander / 3)
        )
        table["covariance"] += seconds * (table["velocity_variance"] + wander / 2)
        table["velocity_variance"] += wander
        table["unseen"] += seconds
        table["misses"] += 1
        table["frames"] += 1
        table["presence"] *= 1 - _LATELY

    def _match(self, heads: Heads) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """A pair gains by how much likelier it is than a newcomer, so a crowd allows less doubt."""
        table = self.table[:, None]
        if not len(table) or not len(heads.places):
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        distances, near = nearest(heads.places, self.table["place"], _CANDIDATES)
        variance = table["place_variance"] + (_JITTER * table["size"]) ** 2
        gains = (
            np.log(heads.gaps[near] ** 2 / (_NEWCOMERS * 2 * np.pi * variance)) - distances**2 / variance / 2
        )
        gains += _FLICKER_WEIGHT * np.log(table["sightings"] / table["frames"])
        if heads.are_measured:
            gains -= (np.log(heads.sizes[near] / table["size"]) / _SIZE_SPREAD) ** 2 / 2
        return assign(near, np.where(distances**2 <= _REACH**2 * variance, gains, 0))

    def _correct(self, own: NDArray[np.intp], places: Places, sizes: NDArray[np.float64]) -> None:
        seen = self.table[own]
        variance = seen["place_variance"] + (_JITTER * seen["size"]) ** 2
        surprise, trust = places - seen["place"], seen["place_variance"] / variance
        seen["place"] += trust * surprise
        seen["velocity"] += seen["covariance"] / variance * surprise
        seen["velocity_variance"] -= seen["covariance"] ** 2 / variance
        seen["covariance"] *= 1 - trust
        seen["place_variance"] *= 1 - trust
        seen["size"] += _SIZE_DRIFT * (sizes - seen["size"])
        seen["sightings"] += 1
        seen["presence"] += _LATELY
        seen["misses"] = seen["unseen"] = 0
        self.table[own] = seen


def _begun(places: Places, sizes: NDArray[np.float64]) -> np.ndarray:
    table = np.zeros(len(places), _TRACK)
    table["place"], table["size"], table["sightings"], table["frames"] = places, sizes, 1, 1
    table["place_variance"], table["velocity_variance"] = (_JITTER * sizes) ** 2, (_FIRST_SPEED * sizes) ** 2
    table["presence"] = _LATELY
    return table
