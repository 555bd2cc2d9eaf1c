"""Whether a camera that sends pictures still sees what it is meant to: in focus, and in place."""

import math

from crowdzoo.inputs.video.view import Match, View
from crowdzoo.results.result import Result

_CHECK_SECONDS = 0.9
_FAULT_SECONDS, _STRANGE_SECONDS, _MENDED_SECONDS = 5.0, 20.0, 2.0
_RENEW_SECONDS = 3600.0
_BLURRED, _SOFT, _SOFT_SHARE = 0.3, 0.46, 0.72  # sharpness; and its share of the reference's
_CHANCE, _FOUND, _SURE = 0.07, 0.11, 0.15  # unrelated pictures agree by 0.03, and by 0.06 at their best place
_STEADY_CELLS = 3
_FEW_PEOPLE = 5  # too few to hide a background


class Lens:
    """`fault` is degraded, moved or None. What cannot be told, as in the dark, changes nothing."""

    def __init__(self, reference: View | None = None, fault: str | None = None) -> None:
        self.reference, self.fault = reference, fault
        self._checked, self._renewed = -math.inf, 0.0
        self._trusted = self._doubted = -math.inf
        self._finding: str | None = "well" if fault is None else None
        self._since, self._shift = 0.0, (0, 0)
        self._better_since = math.inf

    @property
    def is_in_doubt(self) -> bool:
        """Also for a moment after a doubt, while smoothed counts recover."""
        return self.fault is not None or 0 <= self._checked - self._doubted <= _MENDED_SECONDS

    def follow(self, result: Result) -> None:
        assert result.feed and result.time is not None
        if not 0 <= result.time - self._checked < _CHECK_SECONDS:
            self._checked = result.time
            view = View.of(result.picture.pixels(result.scale), result.count)
            self._check(view, result.time, getattr(result.picture, "unfrozen", result.time))
            self._trusted = self._trusted if self.is_in_doubt else result.time
        result.feed.trusted_until = min(self._trusted, result.time) if self.is_in_doubt else math.inf

    def accept(self) -> None:
        """Take the next good picture for the reference."""
        self.reference = self.fault = self._finding = None
        self._doubted = -math.inf

    def _check(self, view: View, time: float, unfrozen: float) -> None:
        match = self.reference.find_in(view) if self.reference else None
        finding = self._judge(view, match)
        is_panning = finding == "shifted" and match and math.dist(match.shift, self._shift) > _STEADY_CELLS
        if finding != self._finding or is_panning or time < self._since:
            self._finding, self._since, self._shift = finding, time, match.shift if match else (0, 0)
        lasted = time - self._since
        self._doubted = self._doubted if finding in ("well", None) else time
        if finding == "well" and lasted >= _MENDED_SECONDS:
            self.fault = None
        elif finding == "blurred" and lasted >= _FAULT_SECONDS:
            self.fault = self.fault or "degraded"
        elif lasted >= {"shifted": _FAULT_SECONDS, "strange": _STRANGE_SECONDS}.get(finding or "", math.inf):
            self.fault = "moved"
        is_better = (
            finding == "well" and not self.fault and view.has_detail and self._is_better(view, match, time)
        )
        self._better_since = min(self._better_since, time) if is_better else math.inf
        if unfrozen >= self._better_since:  # a "no signal" card never changes, and must be no reference
            self.reference, self._renewed, self._better_since = view, time, math.inf

    def _judge(self, view: View, match: Match | None) -> str | None:
        reference = self.reference
        if view.sharpness is None:
            return None
        if view.sharpness < max(_BLURRED, min(_SOFT, _SOFT_SHARE * _sharpness(reference))):
            return "blurred"
        if not reference or not match:
            return "well"
        if match.elsewhere >= max(_FOUND, 2 * match.in_place):
            return "shifted"
        if match.in_place >= _CHANCE:
            return "well"
        if view.has_detail and max(view.people, reference.people) <= _FEW_PEOPLE:
            return "strange"
        return None if self.fault == "moved" else "well"  # a crowd hides the background, or hid it

    def _is_better(self, view: View, match: Match | None, time: float) -> bool:
        """One that shows more of the background, or the same as it is furnished today."""
        if not (reference := self.reference) or not match:
            return True
        if match.in_place < _CHANCE:
            return view.people <= _FEW_PEOPLE < reference.people
        if not match.is_exact or match.in_place < _SURE or _sharpness(view) < 0.9 * _sharpness(reference):
            return False
        is_due = time - self._renewed > _RENEW_SECONDS and view.people <= max(reference.people, _FEW_PEOPLE)
        return is_due or view.people + _FEW_PEOPLE < 0.7 * reference.people


def _sharpness(view: View | None) -> float:
    return (view and view.sharpness) or 0.0
