"""A video is counted on request, into annotated videos, a chart and files to download."""

import html
import json
import math
from contextlib import closing
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from crowdzoo import CrowdzooError, ImageError, Model, Zone
from crowdzoo.inputs.video.recordings import count_frames, read_file
from crowdzoo.results import drawing
from crowdzoo.results.result import DrawStyle
from crowdzoo.serve.web import widgets
from crowdzoo.serve.web.widgets import CLICKABLE, FRAME, QUIET, Controls, Sketch
from crowdzoo.sinks import CsvSink, PictureSink
from crowdzoo.sinks.history import CountHistory

_MOST_COUNTED = 900  # frames; a longer video is counted at every Nth
_MOST_FRAMES = 60_000
_PROGRESS = gr.Progress()  # Gradio replaces this default in each call


def build(controls: Controls, folder: Path) -> None:
    with gr.Row():
        video = gr.Video(label="Your video", sources=["upload"], elem_id="video", **FRAME)
        first = gr.Image(label="First frame", elem_id="video-first", **CLICKABLE)
    sketch, zone_changes = widgets.zone_editor(first)
    start = gr.Button("Count the video", variant="primary")
    counts = gr.HTML(padding=False, elem_id="video-counts")
    with gr.Row():
        marked, other = (
            gr.Video(visible=False, interactive=False, elem_id=f"video-{name}", **FRAME)
            for name in ("result", "compared")
        )
    chart, files = widgets.count_chart(), gr.File(label="Downloads", file_count="multiple", visible=False)
    outputs = [counts, marked, other, chart, files]

    @widgets.in_plain_words
    def preview(path: str | None, own: Sketch) -> Image.Image | None:
        if not path:
            return None
        picture = Image.fromarray(next(_frames(path, 1)).pixels())
        for zone in own.zones:
            drawing.draw_zone(picture, zone.polygon, zone.name, alert=False)
        return own.mark(picture)

    @widgets.in_plain_words
    def count(
        path: str | None,
        model: str,
        compared: str,
        view: DrawStyle,
        own: Sketch,
        progress: gr.Progress = _PROGRESS,
    ) -> Any:
        if not path:
            raise CrowdzooError("Upload a video first")
        next(_frames(path, 1))  # for its error, if it has one
        if (frames := count_frames(path)) > _MOST_FRAMES:
            raise CrowdzooError(
                f"This page takes up to {_MOST_FRAMES:,} frames. For more, use crowdzoo predict"
            )
        every = max(1, math.ceil(frames / _MOST_COUNTED))
        cards, videos, rows, downloads = [], [], [], []
        for one in controls.models(model, compared):
            name, out, history = one.config.name, widgets.new_folder(folder), CountHistory()
            for result in _record(one, path, every, view, own.zones, out):
                history.add(result)
                progress(min(1, (result.frame or 0) / max(frames, 1)), f"Counting with {name}")
            if not (counted := [row for row in history.rows if not math.isnan(row.smoothed)]):
                raise CrowdzooError("This video is blank, so it has no count")
            peak = round(max(row.smoothed for row in counted))
            cards.append(widgets.card(f"{peak:,}", f"people at the peak, by {name}"))
            videos.append(gr.update(value=str(next(out.glob("*.mp4"))), label=name, visible=True))
            rows += [(row.time, row.smoothed, name) for row in counted]
            downloads += sorted(map(str, out.iterdir()))
        caption = f"frames counted, one in {every}" if every > 1 else "frames counted"
        cards.append(widgets.card(f"{len(counted):,}", caption))
        videos.append(gr.update(visible=False))
        return (
            widgets.cards_row(cards),
            *videos[:2],
            widgets.chart_of(rows),
            gr.update(value=downloads, visible=True),
        )

    for trigger in (video.change, *zone_changes):
        trigger(preview, [video, sketch], first, trigger_mode="always_last", **QUIET)
    video.change(lambda: ("", *[gr.update(visible=False)] * 4), None, outputs, **QUIET)
    start.click(
        count, [video, *controls.inputs, sketch], outputs, api_visibility="private", show_progress_on=first
    )


def _frames(path: str, every: int) -> Any:
    """Under the visitor's name for the video, so that nothing gives away a path of the server's."""
    for number, frame in enumerate(read_file(path, every, name=Path(path).name)):
        if isinstance(frame, ImageError):
            if number == 0:
                raise frame
            gr.Warning(html.escape(f"{frame}."), None, title="Only a part could be counted")
            return
        if number > 2 * _MOST_COUNTED:
            raise CrowdzooError("This video is far longer than it says. Use crowdzoo predict for it")
        yield frame


def _record(model: Model, path: str, every: int, view: DrawStyle, zones: list[Zone], out: Path) -> Any:
    name = "".join(filter(lambda character: character.isalnum() or character == "-", model.config.name))
    table = CsvSink(out / f"{name}.csv", video=True, zones=zones)
    with closing(PictureSink(out, view)) as pictures, (out / f"{name}.jsonl").open("w") as lines:
        for result in model.stream(_frames(path, every), zones=zones):
            print(json.dumps(row := result.to_dict()), file=lines)
            table.write(row)
            pictures.write(result)
            yield result
