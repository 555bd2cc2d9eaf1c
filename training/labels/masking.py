"""A zone file's masks, applied to labelled and unlabelled images."""

from collections.abc import Sequence
from dataclasses import replace

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import is_video_file
from crowdzoo.results.shapes import Zone, is_masked
from crowdzoo.results.zones import ZoneInput, read_zones, refuse_unmatched
from crowdzoo.training.labels.sample import Sample

_INSIDE = 0.01  # pixels from the far edges, where predictions end too


def read_masks(zones: ZoneInput, samples: Sequence[Sample]) -> list[Zone]:
    """Each must be for one of the images. Other zones and lines play no part."""
    if zones is None:
        return []
    if not (masks := [zone for zone in read_zones(zones) if zone.exclude]):
        raise CrowdzooError('Only masks apply to eval and train, and none of these zones has "exclude": true')
    refuse_unmatched(masks, list(dict.fromkeys(name for sample in samples for name in _names(sample))))
    return masks


def masked(samples: Sequence[Sample], masks: Sequence[Zone]) -> list[Sample]:
    """Without their labels in the masks."""
    return [_masked(sample, masks) for sample in samples]


def hidden(samples: Sequence[Sample]) -> list[Sample]:
    """With their masks painted over. Only dropping the labels would teach that those heads are not heads."""
    return [replace(sample, hides_masks=True) if sample.masks else sample for sample in samples]


def _masked(sample: Sample, masks: Sequence[Zone]) -> Sample:
    if not (own := tuple(mask for mask in masks if any(map(mask.applies_to, _names(sample))))):
        return sample
    if sample.points is None:
        return replace(sample, masks=own)
    picture = sample.open()
    size = picture.width, picture.height
    kept = ~is_masked(sample.points.clip(0, [side - _INSIDE for side in size]) / size, own)
    sizes = None if sample.sizes is None else sample.sizes[kept]
    return replace(sample, points=sample.points[kept], sizes=sizes, masks=own)


def _names(sample: Sample) -> list[str]:
    """A video's frames are unpacked into a folder that has its file name."""
    folder = sample.image.parent
    return [str(sample.image), *[folder.name] * is_video_file(folder)]
