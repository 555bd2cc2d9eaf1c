"""Tell a model's labels that nobody has looked at from those that were corrected or confirmed."""

from collections.abc import Sequence

from crowdzoo.sinks.prelabels import fingerprint
from crowdzoo.training.labels.marks import Mark
from crowdzoo.training.labels.names import role_of


def is_untouched(marks: Sequence[Mark], stated_fingerprint: object) -> bool:
    """For an image that is still marked as model-labelled. With no fingerprint, only that mark can tell."""
    if not stated_fingerprint:
        return True
    if any(mark.kind != "point" or role_of(mark.label) != "head" or mark.ignored for mark in marks):
        return False
    try:
        return fingerprint([mark.coordinates for mark in marks]) == str(stated_fingerprint).strip()
    except (TypeError, ValueError):  # no number, which the check of every label file will name
        return False
