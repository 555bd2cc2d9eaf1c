"""Put the API, the demo and the guard together, and listen."""

import os
import re
import secrets
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from crowdzoo import CrowdzooError
from crowdzoo.serve.web.api import add_api
from crowdzoo.serve.web.guard import Guard, is_loopback
from crowdzoo.serve.web.service import Service

_KEPT_SECONDS = 1800
_SWEEP_SECONDS = 60


def run_server(
    service: Service,
    host: str,
    port: int,
    *,
    token: str | None,
    public: bool,
    upload_bytes: int,
    queue: int,
    say: Callable[[str], object],
) -> None:
    if token and not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise CrowdzooError("A token is made of letters, digits and . _ ~ + / = -")
    made_up = "" if token or public or is_loopback(host) else secrets.token_urlsafe(18)
    token = token or made_up
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise CrowdzooError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from error
    with listener, _uploads_folder() as uploads, service.watching():
        app = _build_app(service, queue, uploads)
        guarded = Guard(
            app, token=token, local_only=not (token or public), upload_bytes=upload_bytes, uploads=uploads
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        say(f"Open {address}?token={made_up or 'TOKEN'}" if token else f"Open {address}")
        # uvicorn raises the signal again when it has stopped, and the uploads must be deleted before the end.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        settings = uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=2, ws="none")
        with suppress(KeyboardInterrupt):
            _Server(settings).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:  # a second Ctrl-C would cut the brief shutdown short, with a traceback
            super().handle_exit(sig, frame)


def _build_app(service: Service, queue: int, uploads: Path) -> ASGIApp:
    os.environ["GRADIO_TEMP_DIR"] = str(uploads)
    from crowdzoo.serve.web.demo import mount_demo

    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(title="crowdzoo", version=version("crowdzoo"), docs_url=None, redoc_url=None)
    add_api(app, service, queue)
    mount_demo(app, service, uploads)
    return app


@contextmanager
def _uploads_folder() -> Iterator[Path]:
    """The demo's uploads and results, private to this user, and deleted when old and at the end."""
    stopping = threading.Event()

    def sweep(folder: Path) -> None:
        while not stopping.wait(_SWEEP_SECONDS):
            for path in sorted(folder.rglob("*"), reverse=True):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                        path.rmdir() if path.is_dir() else path.unlink()

    with tempfile.TemporaryDirectory(prefix="crowdzoo-uploads-", ignore_cleanup_errors=True) as name:
        threading.Thread(target=sweep, args=(Path(name),), daemon=True).start()
        try:
            yield Path(name).resolve()
        finally:
            stopping.set()
