"""A count in no more digits than it deserves."""

import math

_EXACT_BELOW = 20


def sentence(count: int, likely: tuple[int, int] | None, where: str = "") -> str:
    """Such as "About 1,500 people visible, 1,300 to 1,800". The range is only ever rounded outwards."""
    step = _step(count)
    about = step * math.floor(count / step + 0.5)
    people = {0: "Nobody found", 1: "About 1 person visible"}.get(about, f"About {about:,} people visible")
    if likely is None:
        return people + where
    low, high = likely
    low_step, high_step = min(step, _step(low)), max(step, _step(high))
    low, high = low - low % low_step, high + -high % high_step
    if count == 0:
        return f"{people}{where}, though up to {high:,} may be visible"
    return f"{people}{where}, {min(low, about):,} to {max(high, about):,}"


def _step(number: int) -> int:
    """For two significant digits, and fives below 100."""
    if number < _EXACT_BELOW:
        return 1
    return 5 if number < 100 else 10 ** (len(str(number)) - 2)
