"""Dark pictures are brightened for the network, which otherwise misses much of a crowd in them."""

import numpy as np

from crowdzoo.images import Picture, Pixels

_LIT_LEVEL = 100  # a picture is dark if 95% of it is below this; set on darkened validation images
_MOST_GAIN = 4.0  # more would only show the sensor's noise
_SAMPLES_A_SIDE = 96


def view(picture: Picture, scale: float, *, brighten: bool) -> Pixels:
    """What the network is shown, in prediction and in training."""
    pixels = picture.pixels(scale)
    return _brightened(pixels) if brighten else pixels


def _brightened(pixels: Pixels) -> Pixels:
    """The gain starts from 1, so that a count does not jump at dusk, and spares a lit stage or doorway."""
    rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in pixels.shape[:2])
    sample = pixels[::rows, ::columns]
    levels = np.sort(np.maximum.reduce([sample[..., channel] for channel in range(3)]), None, "stable")
    bright, brightest = (max(1, int(levels[int(share * levels.size)])) for share in (0.95, 0.995))
    gain = min(_MOST_GAIN, (_LIT_LEVEL / bright) ** 1.5, 255 / brightest)
    if gain <= 1:
        return pixels
    lifted = np.minimum(pixels, int(255 / gain))
    return np.multiply(lifted, np.float32(gain), out=lifted, casting="unsafe")
