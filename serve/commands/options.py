"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crowdzoo.backends import BACKENDS, PRECISIONS
from crowdzoo.errors import CrowdzooError
from crowdzoo.results.monitor import Monitor
from crowdzoo.results.zones import Zone, refuse_unmatched, zones_for

if TYPE_CHECKING:
    from crowdzoo.sinks import webhook


def flag(name: str, help: str) -> Any:
    """Typer's help would show `<bool>` after it, as if it took a value."""
    return typer.Option(name, metavar="", help=help)


Model = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help="A name from `crowdzoo models`, a folder, an .onnx or .engine file, or hf:OWNER/REPO.",
    ),
]
Backend = Annotated[str, typer.Option(metavar="B", help=f"auto, {', '.join(BACKENDS)}.")]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(metavar="P", help=f"auto, {', '.join(PRECISIONS)}.")]
Scale = Annotated[
    float | None,
    typer.Option(metavar="S", help="Resize by this factor for the network, in place of the model's choice."),
]
Json = Annotated[bool, flag("--json", "Write JSON to standard output.")]
CheckData = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Images to check reduced precisions on.")
]
Public = Annotated[bool, flag("--public", "Let anyone see the Hub repository.")]
Zones = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Count in these zones: JSON, or a labelme file.")
]
Webhook = Annotated[str | None, typer.Option(metavar="URL", help="POST alerts and cameras' events here.")]
FrozenAfter = Annotated[
    float, typer.Option(metavar="SECONDS", min=0, help="A camera unchanged this long is frozen. 0: never.")
]
IgnoreView = Annotated[
    bool, flag("--ignore-view", "Do not check cameras for blur or movement, as for those that pan.")
]
Remind = Annotated[
    float, typer.Option(metavar="MINUTES", min=0, max=10_080, help="Repeat what still stands. 0: never.")
]
Heartbeat = Annotated[
    float, typer.Option(metavar="MINUTES", min=0, max=10_080, help="Say that cameras are watched. 0: never.")
]


def zones_in_use(
    zones: list[Zone], sources: Sequence[str], webhook: str | None, *, live: bool = False
) -> list[Zone]:
    """Every zone must be for one of the sources, and no source may have two of one name."""
    refuse_unmatched(zones, sources)
    for source in sources if zones else ():
        zones_for(zones, source)
    if webhook and not live and not any(zone.has_limit for zone in zones):
        raise CrowdzooError("--webhook sends alerts, so it needs a camera, or --zones with a limit")
    return zones


def open_webhook(address: str | None) -> "webhook.Webhook | None":
    if not address:
        return None
    from crowdzoo.sinks import webhook

    return webhook.Webhook(address)


def open_monitor(
    alerts: "webhook.Webhook | None", ignore_view: bool, remind: float, heartbeat: float
) -> Monitor:
    standing = alerts.standing if alerts else ()
    return Monitor(
        check_view=not ignore_view, remind_minutes=remind, heartbeat_minutes=heartbeat, standing=standing
    )
