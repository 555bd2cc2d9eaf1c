import json
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from crowdzoo import Camera, CrowdzooError, ImageError, Outage, Result, load
from crowdzoo._util.progress import print_above, progress_bar
from crowdzoo.inputs.addresses import FROZEN_AFTER, refuse_namesakes
from crowdzoo.inputs.sources import expand, is_stream, may_be_camera, name_of
from crowdzoo.predictor.cluster import count_on_ray
from crowdzoo.results.events import levels_text
from crowdzoo.results.monitor import row_of
from crowdzoo.results.zones import read_zones
from crowdzoo.serve.commands import options
from crowdzoo.serve.interrupts import Interrupts
from crowdzoo.serve.terminal import printable, say
from crowdzoo.sinks import CsvSink, LabelmeSink, PictureSink, PrintedSink


def predict(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Images, videos, folders, globs, camera numbers or URLs."),
    ],
    model: options.Model = None,
    as_json: Annotated[bool, options.flag("--json", "Write a JSON line per image or frame.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table of counts.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save pictures and videos with points, and plots.")
    ] = None,
    heatmap: Annotated[bool, options.flag("--heatmap", "With --save, draw a heat map instead.")] = False,
    save_limit: Annotated[
        float, typer.Option(metavar="GB", min=0.001, help="Keep this much of each camera's newest video.")
    ] = PictureSink.CAMERA_GIGABYTES,
    labelme: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save photos and ten frames a video for labelme.")
    ] = None,
    zones: options.Zones = None,
    webhook: options.Webhook = None,
    every: Annotated[int, typer.Option(metavar="N", min=1, help="Count every Nth frame.")] = 1,
    frozen_after: options.FrozenAfter = FROZEN_AFTER,
    ignore_view: options.IgnoreView = False,
    remind: options.Remind = 0,
    heartbeat: options.Heartbeat = 0,
    ray: Annotated[bool, options.flag("--ray", "Spread the files over a Ray cluster.")] = False,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    scale: options.Scale = None,
) -> None:
    """Count the people in photos, videos and cameras."""
    inputs = list(expand(sources))  # before anything is saved, so that no output is taken for an input
    live = any(map(may_be_camera, inputs))
    video = live or any(map(is_stream, inputs))
    if heatmap and not save:
        raise CrowdzooError("--heatmap needs --save DIR")
    if ray and (save or labelme):
        raise CrowdzooError("--ray gives rows only. Use --json or --csv, without --save and --labelme")
    refuse_namesakes(item for item in inputs if isinstance(item, Camera))
    used_zones = options.zones_in_use(
        read_zones(zones), [name_of(item) for item in inputs], webhook, live=live
    )
    loading: dict[str, Any] = {"model": model, "backend": backend, "device": device, "precision": precision}
    streaming: dict[str, Any] = {
        "scale": scale,
        "zones": used_zones,
        "every": every,
        "frozen_after": frozen_after,
    }
    failed = 0
    labels = alerts = None
    with Interrupts(watching=all(map(may_be_camera, inputs))) as interrupts, ExitStack() as outputs:
        counter = None if ray else load(**loading)
        interrupts.begin_writing()
        bar = outputs.enter_context(
            progress_bar(total=None if video else len(inputs), unit="frame" if video else "image")
        )
        labels = LabelmeSink(labelme) if labelme else None
        pictures = PictureSink(save, "heatmap" if heatmap else "points", save_limit) if save else None
        table = CsvSink(csv, video=video, live=live, zones=used_zones) if csv else None
        alerts = options.open_webhook(webhook)
        printed = PrintedSink(partial(print_above, bar))
        for sink in (alerts, printed, table, pictures, labels):
            if sink:
                outputs.callback(sink.close)
        outputs.callback(interrupts.hold_from_now)

        def report(error: ImageError) -> None:
            nonlocal failed
            failed += 1
            with interrupts.held():
                bar.clear()
                say(f"error: {printable(str(error))}")
            bar.update()

        monitor = options.open_monitor(alerts, ignore_view, remind, heartbeat)
        items: Generator[Any] = (
            counter.stream(inputs, on_error=report, standing=alerts.standing if alerts else (), **streaming)
            if counter
            else count_on_ray(inputs, loading, streaming)
        )
        for item in outputs.enter_context(closing(items)):
            if isinstance(item, ImageError):
                report(item)
                continue
            with interrupts.held():  # so that every output ends on the same, whole row
                if isinstance(row := item, Result | Outage):
                    item, events = monitor.follow(item)
                    row = row_of(item, events)
                interrupts.watching = "clock" in row
                if alerts:  # first, so that no other output's failure loses one
                    alerts.write(row)
                line = json.dumps(row) if as_json else printable(_as_text(row))
                printed.write(line, watching=interrupts.watching)
                if table:
                    table.write(row)
                if pictures and isinstance(item, Result | Outage):
                    pictures.write(item)
                if labels and isinstance(item, Result):
                    labels.write(item)
            bar.update()
    if labels and labels.kept:
        say(f"Kept {labels.kept} label files that were already in {labelme}.")
    if failed and len(inputs) > 1:
        say(f"{failed} of {len(inputs)} inputs could not be counted.")
    if failed or (alerts and alerts.undelivered):
        raise typer.Exit(1)


def _as_text(row: dict[str, Any]) -> str:
    where = row["source"] + (f" at {row['time']:.2f} s" if "time" in row else "")
    events = [event for event in row.get("events", ()) if event["event"] not in ("raised", "cleared")]
    news = "".join(f" {event['event'].upper()}: {event['text']}" for event in events)
    if row["count"] is None:
        return f"{where}: no count, {row['status']}: {row['reason']}{news and '.'}{news}"
    zones = ", ".join(
        f"{name} {zone['count']}" + (" [{} to {}]".format(*zone["range"]) if zone["range"] else "")
        for name, zone in row.get("zones", {}).items()
    )
    zones += "".join(
        f", {name} {line['in']} in {line['out']} out"
        for name, line in row.get("lines", {}).items()
        if line["in"] is not None
    )
    zones = zones.removeprefix(", ")
    alerts = "".join(
        f" ALERT {alert['event']}: {alert['zone']} has {levels_text(alert)}."
        for alert in row.get("alerts", ())
    )
    likely = ", likely {} to {}".format(*row["range"]) if row["range"] else ""
    likely += f" [{row['why_wide']}]" if "why_wide" in row else ""
    return f"{where}: {row['count']}{likely}{zones and f' ({zones})'}{alerts}{news}"
