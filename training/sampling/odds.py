"""How often each image is drawn: by its set's share, its crowd, and how wrongly it was last counted."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crowdzoo.training.labels.sample import MODEL_LABELLED
from crowdzoo.training.recipe import DataSettings
from crowdzoo.training.sampling.store import upload

FEWEST_IN_A_CROWD = 12
DRAWN, CLUTTER = "<drawn>", "<clutter>"
"""The groups of the images that are no photos."""

_EMPTY_IMAGE_WEIGHT = 50  # with favour_crowds, as if it held this many people
_USUAL_MISCOUNT, _MOST_MISCOUNT = 0.15, 1.5  # people in a crop; past the second, the labels are suspect
_FORGETTING = 0.3


class Odds:
    def __init__(self, counts: Sequence[int], groups: Sequence[str], data: DataSettings) -> None:
        people, names = np.array(counts), np.array(groups)
        self._weights = _weights(people, names, data)
        # Within one group, the images of few people trade their chances among themselves.
        self._traders = np.flatnonzero((people < FEWEST_IN_A_CROWD) & data.favour_errors)
        self._markets = np.unique(names[self._traders], return_inverse=True)[1]
        self.miscounts = torch.full((len(people),), _USUAL_MISCOUNT)
        """Each image's recent miscount in a crop. A checkpoint holds it."""

    def chances(self) -> NDArray[np.float64]:
        weights, traders, markets = self._weights.copy(), self._traders, self._markets
        wanted = weights[traders] * (_USUAL_MISCOUNT + self.miscounts.cpu().numpy()[traders])
        rates = np.bincount(markets, weights[traders]) / np.bincount(markets, wanted).clip(1e-30)
        weights[traders] = wanted * rates[markets]
        return weights / weights.sum()

    def note(self, images: Sequence[int], miscounts: Tensor) -> None:
        self.miscounts = self.miscounts.to(miscounts.device)
        # An image that came twice counts once: a device would write the two in either order.
        chosen, first = (upload(part, miscounts.device) for part in np.unique(images, return_index=True))
        latest = miscounts.detach()[first].nan_to_num().clamp(max=_MOST_MISCOUNT)
        self.miscounts[chosen] = self.miscounts[chosen].lerp(latest, _FORGETTING)

    def restore(self, miscounts: Tensor) -> None:
        """The photos come first, and a resumed run may have added or dropped the drawn images after them."""
        shared = min(len(miscounts), len(self.miscounts))
        self.miscounts[:shared] = miscounts[:shared]


def takes_turns(data: DataSettings) -> bool:
    """Whether every image comes once in each pass, as in the papers."""
    shares = (data.drawn_share, data.clutter_share, data.taught_share, data.empty_share, data.sparse_share)
    return not (
        any(shares)
        or any(own.share for own in data.sets.values())
        or data.favour_crowds
        or data.favour_errors
    )


def _weights(people: NDArray[np.int64], groups: NDArray[np.str_], data: DataSettings) -> NDArray[np.float64]:
    fixed = {DRAWN: data.drawn_share, CLUTTER: data.clutter_share}
    fixed |= {MODEL_LABELLED: data.taught_share} if data.taught_share else {}
    is_photo = ~np.isin(groups, list(fixed))
    weights = np.sqrt(people * (is_photo & data.favour_crowds) + _EMPTY_IMAGE_WEIGHT)
    # The sets with a share divide among themselves what they would have had together.
    shares = {name: own.share for name, own in data.sets.items() if own.share and name in groups}
    together = weights[np.isin(groups, list(shares))].sum()
    for name, share in shares.items():
        weights[groups == name] *= together * share / sum(shares.values()) / weights[groups == name].sum()
    reserved = [
        (share, members)
        for share, members in (
            *((share, groups == name) for name, share in fixed.items()),
            (data.empty_share, is_photo & (people == 0)),
            (data.sparse_share, is_photo & (people > 0) & (people < FEWEST_IN_A_CROWD)),
        )
        if members.any() and share > weights[members & is_photo].sum() / weights[is_photo].sum()
    ]
    others = is_photo.copy()
    for share, members in reserved:
        weights[members] *= share / weights[members].sum()
        others &= ~members
    weights[others] *= (1 - sum(share for share, _ in reserved)) / weights[others].sum()
    return weights
