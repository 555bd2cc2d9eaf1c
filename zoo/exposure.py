"""Dark pictures are brightened for the network, which otherwise misses much of a crowd in them."""

import numpy as np

from crowdzoo.images import Pixels

_LIT_LEVEL = 100  # a picture is dark if 95% of it is below this; set on darkened validation images
_MOST_GAIN = 4.0  # more would only show the sensor's noise
_SAMPLES_A_SIDE = 48


def brightened(pixels: Pixels) -> Pixels:
    """The gain starts from 1, so that a video's count does not jump at dusk."""
    rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in pixels.shape[:2])
    sample = pixels[::rows, ::columns]
    levels = np.maximum.reduce([sample[..., channel] for channel in range(3)]).ravel()
    bright = int(np.sort(levels, kind="stable")[int(0.95 * levels.size)])
    if bright >= _LIT_LEVEL:
        return pixels
    gain = min(_MOST_GAIN, (_LIT_LEVEL / max(bright, 1)) ** 1.5)
    lifted = np.minimum(pixels, int(255 / gain))
    return np.multiply(lifted, np.float32(gain), out=lifted, casting="unsafe")
