"""The cameras of venue.py, and their script."""

import itertools
import math
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image, ImageFilter

from crowdzoo.scenes import draw_scene

WIDTH, HEIGHT, WALL, FPS, LIMIT = 1280, 720, 272, 15, 40
# Each camera is named after what befalls it, and this is the event that it must give.
FAULTS = dict.fromkeys(("unplugged", "rebooted", "silent", "covered", "frozen"), "offline")
FAULTS |= {"blurred": "degraded", "knocked": "moved", "sound": None}
LONGEST_ACT = 600


class Script:
    """In each act, a camera fails during a crowd. The sound camera's crowd comes later, over the kill."""

    def __init__(self, seconds):
        self.acts = math.ceil(seconds / LONGEST_ACT)
        self.act, self.start = seconds / self.acts, math.inf

    def begin(self):
        self.start = time.time()
        self.end, self.kill = self.time(self.acts, 0), self.time((self.acts - 1) // 2, 0.66)

    def time(self, act, share):
        return self.start + self.act * (act + share)

    def incidents(self, name):
        late = list(FAULTS).index(name) / 200
        spans = [("raised", 0.03 + late, 0.5 + late), (FAULTS[name], 0.14 + late, 0.36 + late)]
        return [
            (event, self.time(act, since), self.time(act, until))
            for act in range(self.acts)
            for event, since, until in (spans if FAULTS[name] else [("raised", 0.56, 0.92)])
        ]

    def state(self, name):
        now = [event for event, since, until in self.incidents(name) if since <= time.time() < until]
        return name if FAULTS[name] in now else "crowd" if now else "quiet"


@cache
def scenes():
    """The same wall stands behind each crowd."""
    shades = np.random.default_rng(0).integers(70, 200, (8, 32, 1)).repeat(3, 2).astype(np.uint8)
    wall = np.asarray(Image.fromarray(shades).resize((WIDTH, WALL), Image.Resampling.NEAREST))
    quiet, crowd = (np.vstack([wall, draw_scene(n, WIDTH, HEIGHT - WALL, seed=n)[0]]) for n in (15, 80))
    return {
        "quiet": quiet,
        "crowd": crowd,
        "frozen": crowd,
        "covered": np.full_like(crowd, 12),
        "blurred": np.asarray(Image.fromarray(crowd).filter(ImageFilter.GaussianBlur(8))),
        "knocked": np.roll(crowd, WIDTH // 7, axis=1),
    }


def add_stream(container):
    options = {"preset": "superfast", "tune": "zerolatency", "g": str(FPS), "crf": "27"}
    stream = container.add_stream("libx264", FPS, options)
    stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
    return stream


def encoded_second(state):
    """It begins with a key frame, so it can follow any other."""
    noise, packets = np.random.default_rng(0), []
    with av.open("unused", "w", "null") as container:
        stream = add_stream(container)
        for number in range(FPS):
            pixels = scenes()[state].copy()
            if state != "frozen":  # the lights flicker
                pixels += np.minimum(255 - pixels, np.uint8(noise.integers(5)))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            packets += map(bytes, stream.encode(frame))
    return packets


def play(address, name, script, seconds, stopping):
    with av.open(address, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as container:
        stream, began = add_stream(container), time.monotonic()
        for number in itertools.count():
            if stopping.wait(began + number / FPS - time.monotonic()):
                return
            if not (place := number % FPS):
                state = script.state(name)
            if state in ("unplugged", "rebooted"):
                return
            if state != "silent":
                packet = av.Packet(seconds[state][place])
                packet.stream, packet.is_keyframe, packet.time_base = stream, not place, Fraction(1, FPS)
                packet.pts = packet.dts = number
                container.mux(packet)


@contextmanager
def publish(server, script):
    seconds, stopping = {state: encoded_second(state) for state in scenes()}, threading.Event()

    def camera(name):
        while not stopping.wait(0.5):
            if script.state(name) not in ("unplugged", "rebooted", "silent"):
                with suppress(av.FFmpegError):  # the server drops a silent camera
                    play(f"{server}/{name}", name, script, seconds, stopping)

    for name in FAULTS:
        threading.Thread(target=camera, args=(name,), daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
