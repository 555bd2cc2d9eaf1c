"""The HTTP API under 8 clients, against `Model.stream` on the same JPEGs in the same run. Linux only.

python benchmarks/serving.py [--seconds 60] [--clients 8]
"""

import argparse
import http.client
import io
import itertools
import json
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crowdzoo
from crowdzoo.scenes import draw_scene


def jpeg(people):
    draw_scene(people, 1024, 768, seed=people)[0].save(content := io.BytesIO(), "JPEG", quality=92)
    return content.getvalue()


def visit(port, cases, deadline):
    connection, outcomes = http.client.HTTPConnection("127.0.0.1", port), Counter()
    for content, points in itertools.takewhile(
        lambda _: time.perf_counter() < deadline, itertools.cycle(cases)
    ):
        connection.request("POST", "/v1/predict", content)
        answer = json.load(connection.getresponse())
        outcomes["right" if answer.get("points") == points else answer.get("detail", "WRONG")] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=8)
    options = parser.parse_args()
    model, photos = crowdzoo.load(), [jpeg(people) for people in (20, 80, 200, 400)]
    cases = [(photo, model.predict(photo).to_dict()["points"]) for photo in photos]
    started = time.perf_counter()
    direct = sum(1 for _ in model.stream(photos * 50)) / (time.perf_counter() - started)

    with subprocess.Popen(
        [sys.executable, "-m", "crowdzoo", "serve", "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        port = next(
            int(found[1]) for line in server.stderr if (found := re.match(r"Open http://.*:(\d+)/", line))
        )
        visit(port, cases, time.perf_counter() + 2)
        started = time.perf_counter()
        with ThreadPoolExecutor(options.clients) as clients:
            visits = [
                clients.submit(visit, port, cases, started + options.seconds) for _ in range(options.clients)
            ]
        rate = (outcomes := sum((one.result() for one in visits), Counter()))["right"] / (
            time.perf_counter() - started
        )
        peak = int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
        server.terminate()
    print(
        f"{dict(outcomes)}\n{rate:.1f} images a second: {rate / direct:.0%} of the Python API's {direct:.1f}"
    )
    print(f"The server's peak memory: {peak} MB")
