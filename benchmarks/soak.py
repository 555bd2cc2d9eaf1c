"""Three loopback cameras under random outages, broken frames, restarts and a full disk. Linux only.

python benchmarks/soak.py [--minutes 60] [--seed 0]

It fails unless the webhook gets every true crossing of a limit once, no false `cleared`, and the log parses.
A crowd comes or goes, also in an outage, only after the last one could be seen for 15 seconds.
The disk is made full by a limit on the size of crowdzoo's files, which cuts a write short in the same way.
"""

import argparse
import csv
import io
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from crowdzoo.scenes import draw_scene

WIDTH, HEIGHT, CROWD, LIMIT = 192, 144, 16, 6
TICK, SEEN_SECONDS, SETTLING_SECONDS = 0.5, 15, 120
FLAKY = ("well", "well", "broken frames", "every other request refused")
OUTAGES = ("down", "silent", "covered", "frozen", "still card")
SCENES = {
    crowded: np.asarray(draw_scene(CROWD * crowded, WIDTH, HEIGHT, seed=1)[0]) for crowded in (False, True)
}


class Camera:
    def __init__(self, name, seed):
        self.name, self.rng, self.noise = name, random.Random(seed), np.random.default_rng(seed)
        self.crowded, self.state, self.requests, self.shown = False, "well", 0, SCENES[False]
        self.crossings, self.reported, self.false_alerts = [], [], []

    def story(self, run):
        """One step a tick."""
        while not run.is_settling:
            has_outage = self.rng.random() < 0.7
            crosses_in_it = self.rng.random() < 0.5
            if has_outage:
                self.enter(self.rng.choice(OUTAGES), run)
                if crosses_in_it:
                    self.cross()
                yield from range(round(self.rng.uniform(1, 15) / TICK))
            self.enter(self.rng.choice(FLAKY), run)
            if has_outage and not crosses_in_it:  # the same crowd is back, and a false `cleared` would show
                yield from range(round(5 / TICK))
            if not (has_outage and crosses_in_it):
                self.cross()
            seen = 0
            while seen < SEEN_SECONDS * (2 if self.state == FLAKY[-1] else 1):
                seen = seen + TICK if run.is_counting else 0
                yield

    def enter(self, state, run):
        self.state = state
        run.tally[state] += 1

    def cross(self):
        self.crowded = not self.crowded
        self.crossings.append("raised" if self.crowded else "cleared")

    def report(self, event):
        self.reported.append(event)
        if (event == "raised") != self.crowded:
            self.false_alerts.append(event)

    def jpeg(self):
        if self.state not in ("frozen", "still card"):
            self.shown = np.full_like(SCENES[False], 12) if self.state == "covered" else SCENES[self.crowded]
            self.shown = (self.shown + self.noise.normal(0, 4, (HEIGHT, WIDTH, 1))).clip(0, 255)
        pixels = SCENES[False] if self.state == "still card" else self.shown
        image = Image.fromarray(pixels.astype(np.uint8))
        ImageDraw.Draw(image).text((4, 2), time.strftime("%H:%M:%S"), "white")
        image.save(content := io.BytesIO(), "JPEG", quality=85)
        is_broken = self.state == "broken frames" and self.noise.random() < 0.2
        return content.getvalue()[: 300 if is_broken else None]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server.cameras[self.path[1:]]
        camera.requests += 1
        if camera.state == "down" or (camera.state == FLAKY[-1] and camera.requests % 2):
            return self.send_error(503)
        is_snapshot = camera.name == "snapshot"
        self.send_response(200)
        self.send_header(
            "Content-Type", "image/jpeg" if is_snapshot else "multipart/x-mixed-replace;boundary=f"
        )
        self.end_headers()
        with suppress(OSError):
            while camera.state != "down":
                if camera.state != "silent":
                    jpeg = camera.jpeg()
                    head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(jpeg if is_snapshot else head + jpeg + b"\r\n")
                    if is_snapshot or camera.state == FLAKY[-1]:
                        return
                time.sleep(TICK)

    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if alert["event"] in ("raised", "cleared"):
            self.server.cameras[alert["source"]].report(alert["event"])
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Run:
    """The crowdzoo process, and what befalls it."""

    def __init__(self, folder, url, names, seed):
        self.folder, self.rng, self.log = folder, random.Random(seed), folder / "log.csv"
        self.is_counting = self.is_settling = False
        self.tally, self.problems, self.process = Counter(), [], None
        (folder / "zones.json").write_text(json.dumps({"zones": [{"name": "all", "limit": LIMIT}]}))
        self.command = [sys.executable, "-B", "-m", "crowdzoo", "predict", *(f"{n}={url}/{n}" for n in names)]
        self.command += ["--model", "consistent-point-nano", "--zones", "zones.json", "--webhook", url]
        self.command += ["--csv", "log.csv", "--save", "out"]

    def story(self, longest_calm):
        """One step a tick. Faults come in turn, so that a short run has each."""
        while True:
            for fault in ("full disk", "SIGKILL", "full disk", "SIGTERM"):
                yield from self.wait(self.rng.uniform(0.5, 1) * longest_calm)
                while self.is_settling:
                    yield from self.wait(TICK)
                self.tally[fault] += 1
                if fault == "full disk":
                    self.limit_files(self.log.stat().st_size + self.rng.randrange(60))
                    yield from self.wait(self.rng.uniform(3, 15))
                    self.limit_files(resource.RLIM_INFINITY)
                else:
                    self.stop(signal.Signals[fault])
                    yield from range(self.rng.randrange(10))

    def wait(self, seconds):
        """For so long while it counts. It is started again if it is not running, as a service would be."""
        while seconds > 0:
            if self.process and self.process.poll() is not None:
                self.stop(signal.SIGKILL)
                if not self.could_not_connect:
                    self.problems.append(f"crowdzoo ended by itself: {self.last_words}")
            if not self.process:
                self.start()
            seconds -= TICK * self.is_counting
            yield

    def start(self):
        environment = os.environ | {"CROWDZOO_HOME": str(self.folder / "home"), "no_proxy": "127.0.0.1"}
        self.process = subprocess.Popen(
            self.command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self.could_not_connect, self.last_words = True, ""
        self.reader = threading.Thread(target=self.read, args=(self.process.stdout,), daemon=True)
        self.reader.start()

    def read(self, output):
        for line in map(bytes.decode, output):
            self.last_words = line.strip()
            if " s: " in line:
                self.is_counting, self.could_not_connect = True, False
            elif "Traceback" in line:
                self.problems.append("a traceback")

    def limit_files(self, size):
        with suppress(ProcessLookupError, AttributeError):
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def stop(self, how):
        if not self.process:
            return
        self.process.send_signal(how)
        try:
            status = self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            status = self.process.wait()
        self.reader.join()
        self.tally[f"exit status {status}"] += 1
        if how == signal.SIGTERM and status not in (0, 1):  # 1 says that the full disk cost some video
            self.problems.append(f"SIGTERM gave status {status}: {self.last_words}")
        self.process, self.is_counting = None, False


def log_problems(file, names):
    with file.open(newline="") as stream:
        rows = list(csv.DictReader(stream, strict=True))
    print(f"{len(rows)} rows in the log:", dict(Counter(row["status"] or "counted" for row in rows)))
    for number, row in enumerate(rows, 2):
        try:
            datetime.fromisoformat(row["clock"])
            is_whole = (
                None not in row and row["source"] in names and row["zone all alert"] in ("True", "False")
            )
        except (TypeError, ValueError):
            is_whole = False
        if not is_whole or row["count"].isdigit() == bool(row["status"]):
            yield f"line {number} of the log does not parse: {row}"


def soak(folder, minutes, seed):
    cameras = {name: Camera(name, 3 * seed + n) for n, name in enumerate(("gate", "hall", "snapshot"))}
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.cameras = cameras
    threading.Thread(target=server.serve_forever, daemon=True).start()
    run = Run(folder, f"http://127.0.0.1:{server.server_port}", cameras, seed)
    faults, stories = run.story(min(120, 10 * minutes)), [one.story(run) for one in cameras.values()]
    end = time.monotonic() + 60 * minutes
    try:
        while stories and time.monotonic() < end + SETTLING_SECONDS:
            run.is_settling = time.monotonic() > end
            next(faults)
            stories = [story for story in stories if next(story, "ended") != "ended"]
            time.sleep(TICK)
    finally:
        run.limit_files(resource.RLIM_INFINITY)
        run.stop(signal.SIGTERM)
    print("Events:", dict(run.tally))
    for one in cameras.values():
        print(f"{one.name}: {len(one.crossings)} crossed, {len(one.reported)} alerts, {one.false_alerts}")
        if one.reported != one.crossings or one.false_alerts:
            run.problems.append(f"the alerts of {one.name} are not its crossings")
    print(f"CPU seconds: {sum(os.times()[:4]):.0f}")
    return run.problems + list(log_problems(run.log, cameras))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        problems = soak(Path(scratch), options.minutes, options.seed)
    print(*problems[:20] or ["Passed"], sep="\n")
    sys.exit(bool(problems))
