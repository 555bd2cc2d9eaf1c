"""Dark pictures: a model may see them brightened, and must not count their noise."""

import numpy as np

from crowdzoo.backends import Outputs
from crowdzoo.inputs.picture import Picture, Pixels
from crowdzoo.models.decoding import Brightening, Decoding, Grain


def view(picture: Picture, scale: float, decoding: Decoding) -> Pixels:
    """What the network is shown."""
    pixels = picture.pixels(scale)
    return _brightened(pixels, decoding.brightening) if decoding.brightening else pixels


def without_grain(outputs: Outputs, brightness: float, rules: Grain | None) -> Outputs:
    if not rules or brightness >= rules.dark_level or outputs["scores"].max(initial=0) >= rules.sure:
        return outputs
    return outputs | {name: 0 * outputs[name] for name in outputs.keys() & {"count", "density"}}


def _brightened(pixels: Pixels, rules: Brightening) -> Pixels:
    rows, columns = (max(1, side // rules.samples_a_side) for side in pixels.shape[:2])
    sample = pixels[::rows, ::columns]
    levels = np.sort(np.maximum.reduce([sample[..., channel] for channel in range(3)]), None, "stable")
    if (unburnt := np.count_nonzero(levels < rules.burnt_level)) >= rules.shares[0] * levels.size:
        levels = levels[:unburnt]
    bright, brightest = (max(1, int(levels[int(share * levels.size)])) for share in rules.shares)
    gain = min(rules.most_gain, (rules.lit_level / bright) ** rules.power, 255 / brightest)
    if gain <= 1:
        return pixels
    lifted = np.minimum(pixels, int(255 / gain))
    return np.multiply(lifted, np.float32(gain), out=lifted, casting="unsafe")
