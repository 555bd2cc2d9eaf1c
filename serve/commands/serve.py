import os
from contextlib import closing, nullcontext
from typing import Annotated

import typer

from crowdzoo import Camera, CrowdzooError, catalogue, load
from crowdzoo.errors import require
from crowdzoo.inputs.addresses import FROZEN_AFTER, named_camera
from crowdzoo.results.zones import read_zones
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import say


def serve(
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="M", help="A model to offer. May be repeated. By default, the bundled ones."
        ),
    ] = None,
    cameras: Annotated[
        list[str] | None,
        typer.Option("--camera", metavar="[NAME=]URL", help="A camera to watch. May be repeated."),
    ] = None,
    zones: options.Zones = None,
    webhook: options.Webhook = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 7860,
    token: Annotated[
        str | None,
        typer.Option(envvar="CROWDZOO_TOKEN", help="Visitors must have it. Off loopback, one is made up."),
    ] = None,
    public: Annotated[bool, options.flag("--public", "Let anyone in, with no token.")] = False,
    max_upload_mb: Annotated[
        int, typer.Option(min=1, help="For a photo. A video may be ten times that.")
    ] = 32,
    queue: Annotated[int, typer.Option(min=1, help="API requests held at once. More are told 'busy'.")] = 64,
    camera_rate: Annotated[float, typer.Option(min=0.01, help="Counts a second for each camera.")] = 2.0,
    frozen_after: options.FrozenAfter = FROZEN_AFTER,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Serve the web demo and the HTTP API."""
    require("serve", "gradio", "fastapi", "prometheus_client", "uvicorn")
    if public and token:
        raise CrowdzooError("--public lets anyone in, but there is a token too. Drop one of them.")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    from crowdzoo.serve.web.server import run_server
    from crowdzoo.serve.web.service import Service

    names = models or _bundled_models()
    watched = [_camera(text, number) for number, text in enumerate(cameras or (), 1)]
    all_zones = read_zones(zones)
    if watched or webhook:
        options.zones_in_use(all_zones, [camera.name for camera in watched], webhook)
    loaded = [load(name, backend=backend, device=device, precision=precision) for name in names]
    alerts = options.open_webhook(webhook)
    with closing(alerts) if alerts else nullcontext():
        service = Service(
            loaded, watched, all_zones, alerts, camera_rate=camera_rate, frozen_after=frozen_after
        )
        run_server(
            service,
            host,
            port,
            token=token,
            public=public,
            upload_bytes=max_upload_mb * 10**6,
            queue=queue,
            say=say,
        )


def _bundled_models() -> list[str]:
    """The default comes first, since a server counts with its first model."""
    names = [entry.name for entry in catalogue.list_models() if entry.status == "bundled"]
    return sorted(names, key=lambda name: name != catalogue.DEFAULT_MODEL)


def _camera(text: str, number: int) -> Camera:
    """Visitors see the name, so it is never the address."""
    return named_camera(text) or Camera(text, f"camera-{number}")
