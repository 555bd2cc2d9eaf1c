"""Eight 720p RTSP cameras on loopback, through crowds, faults and a kill -9. Linux only.

python benchmarks/venue.py [--mediamtx PATH] [--minutes 60] [--model M] [--keep FOLDER]

It fails unless each camera is counted once a second, memory stays flat, and the report and the webhook
agree with the script. The cameras replay encoded video, so they take little of the machine.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import numpy as np
from venue_cameras import FAULTS, LIMIT, Script, publish, scenes

import crowdzoo
from crowdzoo.predictor.venue import Site, write_report

SLACK_SECONDS = 12  # between the script and the report, for each end of an incident
WARM_MINUTES, MOST_GROWTH_MB = 5, 30


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.events.setdefault(event["id"], event)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def write_site(folder, rtsp, webhook, model):
    text = 'time_zone = "Europe/London"\nrate = 1\nwarning_share = 0\n'
    text += f"{f'model = {model!r}' if model else ''}\nhistory.interval = 5\n"
    text += f'[[webhooks]]\nurl = "http://127.0.0.1:{webhook}"\n'
    for name in FAULTS:
        text += f'[[cameras]]\nname = "{name}"\naddress = "rtsp://127.0.0.1:{rtsp}/{name}"\n'
        text += f'zones = [{{ name = "floor", limit = {LIMIT} }}]\n'
    (folder / "site.toml").write_text(text + f'[[totals]]\nname = "all"\nof = {json.dumps(list(FAULTS))}\n')
    return folder / "site.toml"


class Server:
    """The crowdzoo process, with a dashboard's requests."""

    def __init__(self, site):
        self.site, self.port, self.lives, self.rates = site, free_port(), [], defaultdict(list)
        self.client = httpx2.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False)
        self.process, self.cpu_seconds = None, 0

    def start(self):
        command = [sys.executable, "-m", "crowdzoo", "serve", "--config", self.site, "--port", str(self.port)]
        with self.site.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | {"no_proxy": "127.0.0.1"})
        self.began = time.time()
        self.lives.append({})

    def stop(self, *, kill=False):
        if self.process and self.process.poll() is None:
            ticks = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            self.cpu_seconds += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            self.process.kill() if kill else self.process.terminate()
            self.process.wait()
        self.process = None

    def look(self):
        """Whether all its cameras are being counted."""
        if self.process.poll() is not None:
            sys.exit(f"crowdzoo ended by itself:\n{self.site.with_suffix('.log').read_text()[-2000:]}")
        resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        self.lives[-1].setdefault(int(time.time() - self.began) // 60, []).append(int(resident[1]) / 1024)
        with suppress(httpx2.TransportError):
            for camera in self.client.get("/v1/site").json()["cameras"]:
                self.client.get("/v1/site/picture", params={"camera": camera["name"]})
                self.rates[camera["name"]] += [camera["rate"]] if camera["rate"] else []
            return self.client.get("/ready").is_success


def run(options, folder, script):
    rtsp, receiver = free_port(), ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    receiver.events = {}
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    server = Server(write_site(folder, rtsp, receiver.server_port, options.model))
    settings = {"rtspAddress": f"127.0.0.1:{rtsp}", "rtspTransports": ["tcp"], "logLevel": "error"}
    settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"paths": {"all_others": None}}
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with ExitStack() as ending:
        ending.callback(subprocess.Popen([options.mediamtx], cwd=folder, stdout=subprocess.DEVNULL).kill)
        ending.enter_context(publish(f"rtsp://127.0.0.1:{rtsp}", script))
        ending.callback(server.stop)
        server.start()
        while not server.look():
            if time.time() - server.began > 120:
                sys.exit("The cameras were not all counted within two minutes")
            time.sleep(1)
        script.begin()
        killed = None
        while time.time() < script.end:
            if not killed and time.time() > script.kill:
                server.stop(kill=True)
                killed = time.time()
                time.sleep(5)
                server.start()
            server.look()
            time.sleep(2)
        period = (datetime.fromtimestamp(moment, UTC) for moment in (script.start, script.end))
        report = write_report(Site(server.site), *period, folder / "report.html")  # while it serves
    return server, report.figures, list(receiver.events.values()), killed


def report_problems(figures, script, killed, crowd):
    print(
        "Not running, from the kill:", [(round(a - killed), round(b - killed)) for a, b in figures.downtime]
    )
    if len(figures.downtime) != 1 or abs(figures.downtime[0][0] - killed) > 3:
        yield "the report's downtime is not the kill"
    down = sum(until - since for since, until in figures.downtime)
    for name in FAULTS:
        wanted, found = script.incidents(name), [one for one in figures.incidents if one.source == name]
        if [one.event for one in found] != [one[0] for one in wanted] or not all(one.ended for one in found):
            yield f"{name} has the incidents {[(one.event, bool(one.ended)) for one in found]}"
            continue
        times = [(one.began.timestamp(), one.ended.timestamp()) for one in found]
        miss = np.abs(np.subtract(times, [one[1:] for one in wanted])).max()
        faults, crowds = (
            sum(until - since for event, since, until in wanted if (event == "raised") == is_crowd)
            for is_crowd in (False, True)
        )
        floor = next(one for one in figures.places if one.key == (name, "floor"))
        over, lost = floor.seconds_over.sum(), figures.end - figures.start - floor.seconds.sum()
        scripted = (crowds - (faults or down), faults + down)  # faults and the kill come during a crowd
        print(
            f"{name}: {len(found)} incidents, at worst {miss:.1f} s off; over {over:.0f} s of "
            f"{scripted[0]:.0f}; lost {lost:.0f} s of {scripted[1]:.0f}; peak {floor.peak} of {crowd}"
        )
        slack = SLACK_SECONDS * (script.acts + 1)
        if miss > SLACK_SECONDS or np.abs(np.subtract((over, lost), scripted)).max() > slack:
            yield f"the times of {name} are not the script's"
        if abs(floor.peak - crowd) > 0.15 * crowd:
            yield f"the peak of {name} is not the crowd"


def webhook_problems(events, figures):
    heard = defaultdict(list)
    for event in events:
        if event["event"] not in ("reminder", "heartbeat"):
            heard[event["incident"]].append(event)
    if {key: len(own) for key, own in heard.items()} != {one.id: 2 for one in figures.incidents}:
        yield "the webhook did not hear each incident begin and end"
    waits = [event["seconds"] for event in events if event["event"] == "offline"]
    print(f"{len(events)} events. The slowest offline came after {max(waits, default=0)} s")
    if max(waits, default=0) > 15:
        yield "an offline event was late"


def process_problems(server, seconds):
    rates = [round(float(np.mean(own)), 2) for own in server.rates.values()]
    print("Counts a second:", *rates, f"on {server.cpu_seconds / seconds:.2f} cores")
    if min(rates) < 0.95:
        yield "a camera was counted less than once a second"
    for life in server.lives:
        minutes = [round(np.median(samples)) for samples in life.values()]
        print("Resident MB in each minute of a run:", *minutes)
        if (warm := minutes[WARM_MINUTES:]) and np.median(warm[-3:]) - np.median(warm[:3]) > MOST_GROWTH_MB:
            yield "memory grew"
    if "Traceback" in server.site.with_suffix(".log").read_text():
        yield "the log has a traceback"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mediamtx", default="mediamtx")
    parser.add_argument("--minutes", type=float, default=60, help="2 or more")
    parser.add_argument("--model")
    parser.add_argument("--keep", type=Path, help="a new folder for the history, the log and the report")
    options = parser.parse_args()
    people = crowdzoo.load(options.model).predict(scenes()["crowd"]).count
    script, began = Script(60 * max(2, options.minutes)), time.time()
    with tempfile.TemporaryDirectory() as scratch:
        if options.keep:
            options.keep.mkdir(parents=True)
        server, figures, events, killed = run(options, options.keep or Path(scratch), script)
        problems = [
            *report_problems(figures, script, killed, people),
            *webhook_problems(events, figures),
            *process_problems(server, time.time() - began),
        ]
    print(*problems or ["Passed"], sep="\n")
    sys.exit(bool(problems))
