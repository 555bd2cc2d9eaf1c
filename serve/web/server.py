"""Put the API, the demo and the guard together, and listen."""

import os
import re
import secrets
import signal
import socket
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from crowdzoo import CrowdzooError
from crowdzoo.serve.web.api import add_api
from crowdzoo.serve.web.dashboard import add_dashboard
from crowdzoo.serve.web.guard import Guard, is_loopback
from crowdzoo.serve.web.readiness import add_readiness
from crowdzoo.serve.web.service import Service
from crowdzoo.serve.web.uploads import uploads_folder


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
    with listener, uploads_folder() as uploads, service.watching():
        app = _build_app(service, queue, uploads, public=public)
        guarded = Guard(
            app, token=token, local_only=not (token or public), upload_bytes=upload_bytes, uploads=uploads
        )
        settings = uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=2, ws="none")
        server = _Server(settings)
        server.heed_signals()
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        address += "dashboard" if service.venue else ""
        say(f"Open {address}?token={made_up or 'TOKEN'}" if token else f"Open {address}")
        server.run([listener])


class _Server(uvicorn.Server):
    def heed_signals(self) -> None:
        """For good: uvicorn raises a signal again once it has stopped, before the uploads are deleted."""
        for number in signal.Signals:
            is_hangup = number.name == "SIGHUP" and signal.getsignal(number) != signal.SIG_IGN  # nohup
            if is_hangup or number in uvicorn.server.HANDLED_SIGNALS:
                signal.signal(number, self.handle_exit)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:  # a second Ctrl-C would cut the brief shutdown short, with a traceback
            super().handle_exit(sig, frame)


def _build_app(service: Service, queue: int, uploads: Path, *, public: bool) -> ASGIApp:
    os.environ["GRADIO_TEMP_DIR"] = str(uploads)
    from crowdzoo.serve.web.demo import mount_demo

    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(title="crowdzoo", version=version("crowdzoo"), docs_url=None, redoc_url=None)
    add_api(app, service, queue)
    add_readiness(app, service)
    if service.venue:
        add_dashboard(app, service.venue, read_only=public)
    mount_demo(app, service, uploads)
    return app
