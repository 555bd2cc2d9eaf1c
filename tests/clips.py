"""Short videos as bytes, and what is read from them."""

import io
from fractions import Fraction

import av
import numpy as np
from videos import crowd

from crowdzoo import ImageError
from crowdzoo.inputs.sources import pictures_of

_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "crf": "18", "x265-params": "log-level=none:open-gop=0:wpp=0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "b": "300k"},
}


def clip(kind, frames, codec="libx264", *, picture=None, first=0, prepare=None, **muxer):
    """Ten frames a second, with a key frame every second."""
    picture = crowd(12, 160, 128) if picture is None else picture
    noise = np.random.default_rng(0)
    with av.open(file := io.BytesIO(), "w", kind, container_options=muxer) as container:
        stream = container.add_stream(codec, 10, {"g": "10"} | _OPTIONS.get(codec, {"b": "500k"}))
        stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if prepare:
            prepare(stream)
        for number in range(frames):
            pixels = (picture + noise.normal(0, 4, (*picture.shape[:2], 1))).clip(0, 255).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = first + number, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def read(source):
    """The pictures, the errors' reasons, and the cameras."""
    cameras = []
    items = list(pictures_of(source, 1, cameras.append))
    errors = [item.reason for item in items if isinstance(item, ImageError)]
    return [item for item in items if not isinstance(item, ImageError)], errors, cameras


def difference(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return np.abs(first - second).mean()
