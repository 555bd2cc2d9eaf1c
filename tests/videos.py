"""Drawn videos, and a camera that sends them over HTTP."""

import base64
import io
import threading
import time
from fractions import Fraction
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image

from crowdzoo.scenes import draw_scene

_NOISE = np.random.default_rng(0)
SOME_SCENE = np.random.default_rng(1).integers(256, size=(8, 8, 3), dtype=np.uint8)  # tiny, but not blank


@cache
def crowd(people, width=256, height=192):
    return np.asarray(draw_scene(people, width, height, seed=people)[0])


def noisy(pixels, levels=3):
    noise = _NOISE.normal(0, levels, (*pixels.shape[:2], 1))
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def jpeg_of(pixels):
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    return jpeg.getvalue()


def until(items, wanted, seconds=60):
    deadline, seen = time.monotonic() + seconds, []
    for item in items:
        seen.append(item)
        if wanted(item):
            return seen
        assert time.monotonic() < deadline, seen[-3:]
    raise AssertionError("the stream ended")


def write_video(path, pictures, times=None, *, codec="libx264", rotation=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"crf": "16"})
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt = "yuv444p" if (encoder.width | encoder.height) % 2 else "yuv420p"
        encoder.time_base = Fraction(1, 1000 if times else 10)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = round(1000 * times[number]) if times else number, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


class WebCamera(ThreadingHTTPServer):
    """MJPEG of `picture()` at /live, where None drops the connection and bytes are sent as they are.

    It also serves `files`, and takes POSTs. `statuses` and `post_statuses` are the next requests' answers.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.picture, self.files, self.posts, self.refusals = lambda: noisy(crowd(12)), {}, [], 0
        self.statuses, self.post_statuses, self.login, self.logins = iter(()), iter(()), None, []
        self.pause, self.start = 0.04, 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        """Readers hang up whenever they like."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if login := base64.b64decode(self.headers.get("Authorization", "")[len("Basic ") :]).decode():
            self.server.logins.append(login)
        if self.server.login not in (None, login):
            self.begin(401, WWW_Authenticate='Basic realm="camera"')
        elif (status := next(self.server.statuses, 200)) != 200:
            self.begin(status)
        elif (content := self.server.files.get(self.path)) is not None:
            self.begin(
                200, **({} if self.path in ("/unsized", "/snapshot") else {"Content_Length": len(content)})
            )
            self.wfile.write(content)
        elif self.path.startswith("/live") and self.server.picture() is not None:
            self.begin(200, Content_Type="multipart/x-mixed-replace;boundary=frame")
            start = self.server.start
            while (pixels := self.server.picture()) is not None:
                jpeg = pixels if isinstance(pixels, bytes) else jpeg_of(pixels)
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write((head.encode() + jpeg + b"\r\n")[start:])
                start = 0
                time.sleep(self.server.pause)
        else:
            self.begin(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.refusals -= 1
        status = next(self.server.post_statuses, 200 if self.server.refusals < 0 else 500)
        if status == 200:
            self.server.posts.append(body)
        self.begin(status)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
