"""Lag, reconnection and memory against a real RTSP server on loopback. Linux only.

python benchmarks/live.py [--mediamtx PATH] [--minutes 20]

Each frame carries the time at which it was made, so lag runs from the camera's encoder to the finished count.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import av
import numpy as np

import crowdzoo
from crowdzoo.scenes import draw_scene
from crowdzoo.sinks import CsvSink, PictureSink

RATE, BITS, BLOCK = 15, 32, 16
SLOW_SECONDS = 0.2  # added to the model's time, which makes it slower than the camera


def publish(address, width, height):
    pixels = np.array(draw_scene(30, width, height)[0])
    with av.open(address, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as container:
        stream = container.add_stream(
            "libx264", RATE, {"preset": "ultrafast", "tune": "zerolatency", "g": "15"}
        )
        stream.codec_context.width, stream.codec_context.height = width, height
        started = time.monotonic()
        for number in range(10**9):
            time.sleep(max(0, started + number / RATE - time.monotonic()))
            bits = (milliseconds() >> np.arange(BITS)) & 1
            pixels[:BLOCK, : BITS * BLOCK] = 255 * bits.repeat(BLOCK)[:, None]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))


def milliseconds():
    return int(1000 * time.monotonic()) % 2**BITS


def lag(result):
    bits = result.picture.pixels()[BLOCK // 2, BLOCK // 2 : BITS * BLOCK : BLOCK, 1] > 127
    return (milliseconds() - int((bits << np.arange(BITS)).sum())) / 1000


def start_camera(program, folder, port, size):
    settings = [
        f"rtspAddress: 127.0.0.1:{port}",
        "rtspTransports: [tcp]",
        "logLevel: error",
        "paths: {all_others: }",
    ]
    settings += [f"{service}: false" for service in ("rtmp", "hls", "webrtc", "srt")]
    (folder / "mediamtx.yml").write_text("\n".join(settings))
    server = subprocess.Popen([program], cwd=folder)
    time.sleep(1)
    command = [sys.executable, __file__, "--publish", f"rtsp://127.0.0.1:{port}/camera", *map(str, size)]
    return [subprocess.Popen(command, stderr=subprocess.DEVNULL), server]


def stop(processes):
    for process in reversed(processes):
        process.kill()
        process.wait()


def resident_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) // 1024


def watch(program, minutes, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model = crowdzoo.load()
    run = model.backend.run
    model.backend.run = lambda images: time.sleep(SLOW_SECONDS) or run(images)
    processes, back = start_camera(program, folder, port, (640, 360)), []

    def restart():
        stop(processes)
        time.sleep(5)
        processes[:] = start_camera(program, folder, port, (704, 400))
        back.append(time.monotonic())

    threading.Timer(30, restart).start()
    started, lags, memory, statuses = time.monotonic(), [], {}, set()
    table, items = (
        CsvSink(folder / "counts.csv", video=True, live=True),
        model.stream(f"rtsp://127.0.0.1:{port}/camera", wait_for_cameras=True, frozen_after=0),
    )
    try:
        with closing(items), closing(PictureSink(folder)) as pictures:
            for item in items:
                if isinstance(item, crowdzoo.Outage):
                    statuses.add(item.status)
                else:
                    lags.append(lag(item))
                    if back:
                        print(f"{item.width} wide, {time.monotonic() - back.pop():.1f} s after the restart")
                table.write(item.to_dict())
                pictures.write(item)
                memory[int(elapsed := (time.monotonic() - started) / 60) + 1] = resident_megabytes()
                if elapsed > minutes:
                    break
    finally:
        stop(processes)
    print(f"{len(lags)} counts. Outages seen: {', '.join(statuses)}")
    print(
        "Lag in seconds: median {:.2f}, p99 {:.2f}, worst {:.2f}".format(*np.percentile(lags, [50, 99, 100]))
    )
    print("Resident MB at the end of each minute:", *memory.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mediamtx", default="mediamtx")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--publish", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.publish:
        publish(options.publish[0], *map(int, options.publish[1:]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            watch(options.mediamtx, options.minutes, Path(scratch))
