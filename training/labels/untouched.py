"""Tell a model's labels that nobody has looked at from those that were corrected or confirmed."""

from collections.abc import Sequence

from crowdzoo.sinks.prelabels import HEAD, fingerprint
from crowdzoo.training.labels.marks import Mark


def is_untouched(marks: Sequence[Mark], stated_fingerprint: object) -> bool:
    """For an image that is still marked as model-labelled. With no fingerprint, only that mark can tell."""
    if not stated_fingerprint:
        return True
    if any(mark.kind != "point" or mark.label != HEAD or mark.ignored for mark in marks):
        return False
    return fingerprint([mark.coordinates for mark in marks]) == str(stated_fingerprint).strip()
