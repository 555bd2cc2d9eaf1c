import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crowdzoo import Camera, CrowdzooError, Model, Result, catalogue, load
from crowdzoo.errors import require
from crowdzoo.inputs.addresses import FROZEN_AFTER, named_camera
from crowdzoo.results.zones import read_zones
from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import printable, say

if TYPE_CHECKING:
    from crowdzoo.predictor.venue import Site

_IN_THE_SITE_FILE = {
    "cameras": "--camera",
    "zones": "--zones",
    "webhook": "--webhook",
    "camera_rate": "--camera-rate",
    "frozen_after": "--frozen-after",
    "ignore_view": "--ignore-view",
    "remind": "--remind",
    "heartbeat": "--heartbeat",
}


def serve(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A site file: watch a venue, with a dashboard.")
    ] = None,
    check: Annotated[
        bool, options.flag("--check", "Only check the site file, and draw each camera's zones.")
    ] = False,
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
    ignore_view: options.IgnoreView = False,
    remind: options.Remind = 0,
    heartbeat: options.Heartbeat = 0,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Serve the web demo and the HTTP API, and with --config, watch a venue."""
    if check and not config:
        raise CrowdzooError("--check needs --config FILE")
    loader = partial(load, backend=backend, device=device, precision=precision)
    site = _site(config, context) if config else None
    if site and check:
        return _check(site, loader(models[0] if models else site.model))
    require("serve", "gradio", "fastapi", "prometheus_client", "uvicorn")
    if public and token:
        raise CrowdzooError("--public lets anyone in, but there is a token too. Drop one of them.")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    from crowdzoo.predictor.venue import Venue
    from crowdzoo.serve.web.server import run_server
    from crowdzoo.serve.web.service import Service

    names = models or ([site.model or catalogue.DEFAULT_MODEL] if site else _bundled_models())
    watched = [_camera(text, number) for number, text in enumerate(cameras or (), 1)]
    all_zones = read_zones(zones)
    if watched or webhook:
        options.zones_in_use(all_zones, [camera.name for camera in watched], webhook, live=bool(watched))
    loaded = list(map(loader, names))
    with ExitStack() as ending:
        if alerts := options.open_webhook(webhook):
            ending.enter_context(closing(alerts))
        if site:
            venue = Venue(site, loaded[0])
            service = Service(
                loaded, venue.cameras, venue.zones, frozen_after=site.settings.frozen_after, venue=venue
            )
        else:
            monitor = options.open_monitor(alerts, ignore_view, remind, heartbeat)
            service = Service(
                loaded,
                watched,
                all_zones,
                alerts,
                camera_rate=camera_rate,
                frozen_after=frozen_after,
                monitor=monitor,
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


def _site(config: Path, context: typer.Context) -> "Site":
    from crowdzoo.predictor.venue import Site

    for name, flag in _IN_THE_SITE_FILE.items():
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise CrowdzooError(f"{flag} does not go with --config. Set it in {config}.")
    return Site(config)


def _check(site: "Site", model: Model) -> None:
    from crowdzoo.predictor.venue import check_site

    checked = check_site(site, model, site.file.with_name(f"{site.file.stem}-check"))
    for name, item, picture in checked:
        if isinstance(item, Result):
            found = f"{item.width} x {item.height}, count {item.count}"
        else:
            found = f"NO PICTURE ({item.reason if item else 'no answer in time'})"
        print(printable(f"{name}: {found}. Zones drawn in {picture}"))
    answered = sum(isinstance(one.item, Result) for one in checked)
    print(printable(f"{site.file} is valid. Cameras that answered: {answered} of {len(checked)}."))


def _bundled_models() -> list[str]:
    """The default comes first, since a server counts with its first model."""
    names = [entry.name for entry in catalogue.list_models() if entry.status == "bundled"]
    return sorted(names, key=lambda name: name != catalogue.DEFAULT_MODEL)


def _camera(text: str, number: int) -> Camera:
    """Visitors see the name, so it is never the address."""
    return named_camera(text) or Camera(text, f"camera-{number}")
