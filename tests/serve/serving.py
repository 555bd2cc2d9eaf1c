"""A real `crowdzoo serve` process."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

httpx = pytest.importorskip("httpx")


@contextmanager
def serving(folder, *options, stop=signal.SIGTERM):
    environment = os.environ | {"TMPDIR": str(folder), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "crowdzoo", "serve", "--port", "0", *map(str, options)]
    with (
        (log := folder / "server.log").open("w") as stream,
        subprocess.Popen(command, env=environment, stderr=stream) as process,
    ):
        try:
            address = wait_for(
                lambda: process.poll() or re.search(r"Open (http\S+?)/(\?\S+)?\n", log.read_text()), 180
            )
            assert process.poll() is None, log.read_text()
            with httpx.Client(base_url=address[1], trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.send_signal(stop)
    assert process.returncode == 0 and not list(folder.glob("crowdzoo-uploads-*"))
    assert "Traceback" not in log.read_text() and "hunter2" not in log.read_text(), log.read_text()


def wait_for(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return answer
