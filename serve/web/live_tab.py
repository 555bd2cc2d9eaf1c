"""The visitor's webcam, or a camera that the operator listed."""

import base64
import io
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import gradio as gr

from crowdzoo import Result, Zone
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.health import PictureHealth
from crowdzoo.results.result import DrawStyle
from crowdzoo.results.tracking import Tracker
from crowdzoo.serve.web import widgets
from crowdzoo.serve.web.service import open_upload
from crowdzoo.serve.web.widgets import CLICKABLE, FRAME, QUIET, Controls, Sketch
from crowdzoo.sinks import csv_line

_WEBCAM = "My webcam"
_HINT = '<p class="note">Allow the webcam and press Record. Its frames are counted and not stored.</p>'
_SECONDS_APART = 0.25
_KEPT_ROWS, _CHARTED_ROWS = 20_000, 240


@dataclass
class _Watch:
    """What one visitor has seen of one source."""

    feed: Feed = field(default_factory=lambda: Feed("webcam", live=True))
    started: float | None = None
    zones: list[Zone] = field(default_factory=list)
    trackers: dict[str, Tracker] = field(default_factory=dict)
    rows: deque[tuple[float, float | None, str]] = field(default_factory=lambda: deque(maxlen=_KEPT_ROWS))
    charted: float = 0.0
    health: PictureHealth | None = None
    """Made at the first frame, since Gradio cannot copy one for each visitor."""

    def now(self) -> float:
        self.started = self.started or time.monotonic()
        return round(time.monotonic() - self.started, 2)

    def fault(self, picture: Picture, frozen_after: float) -> str | None:
        self.health = self.health or PictureHealth(frozen_after)
        frame = av.VideoFrame.from_ndarray(picture.pixels(), "rgb24")
        return self.health.fault(frame, self.now())

    def track(self, name: str, result: Result, zones: list[Zone]) -> Result:
        if zones != self.zones:
            self.zones, self.trackers = zones, {}
        return self.trackers.setdefault(name, Tracker(zones)).track(result)

    def chart(self) -> Any:
        """Once a second: drawing it takes a browser longer than a frame lasts."""
        if time.monotonic() - self.charted < 1:
            return gr.skip()
        self.charted = time.monotonic()
        return widgets.chart_of(list(self.rows)[-_CHARTED_ROWS:])


def build(controls: Controls, folder: Path) -> None:
    service = controls.service
    source = gr.Radio(
        [_WEBCAM, *service.cameras], value=_WEBCAM, label="Source", visible=bool(service.cameras)
    )
    counts = gr.HTML(_HINT, padding=False, elem_id="live-counts")
    with gr.Row():
        # The columns are shown and hidden: an update would rebuild an image, without the changes below.
        with gr.Column(min_width=260) as own_camera:
            webcam: Any = gr.Image(
                label="Your webcam",
                sources=["webcam"],
                streaming=True,
                webcam_options=gr.WebcamOptions(mirror=False),
                elem_id="webcam",
                **FRAME,
            )
        with gr.Column(min_width=260):
            marked = gr.Image(label="Result", elem_id="live-result", **CLICKABLE)
        with gr.Column(min_width=260, visible=False) as compared_column:
            other = gr.Image(label="Compared", **CLICKABLE | FRAME)
    # Frames stay in memory, both ways.
    webcam.preprocess = lambda payload: payload and base64.b64decode((payload.url or "").partition(",")[2])
    for image in (marked, other):
        image.postprocess = _inline  # type: ignore[method-assign, assignment]
    controls.show_when_comparing(compared_column)
    sketch, _ = widgets.zone_editor(marked)
    chart = widgets.count_chart()
    prepare, table = gr.Button("Save the counts so far"), gr.File(label="Counts", visible=False)
    watching, timer = gr.State(_Watch()), gr.Timer(2 * _SECONDS_APART, active=False)

    def no_count(reason: str, watch: _Watch, model: str) -> Any:
        watch.rows.append((watch.now(), None, model))
        for tracker in watch.trackers.values():
            tracker.interrupt_all()
        card = widgets.card("No count", reason.capitalize(), alert=True)
        return widgets.cards_row([card]), None, None, watch.chart()

    def show(
        picture: Picture,
        by_server: Result | None,
        watch: _Watch,
        model: str,
        compared: str,
        view: DrawStyle,
        own: Sketch,
    ) -> Any:
        """`by_server` is the count that the first model has already made of a listed camera's picture."""
        results, now = [], watch.now()
        for one in controls.models(model, compared):
            name = one.config.name
            counted = by_server if one is service.model(None) else None
            result = counted or one.predict(picture)
            if own.zones or not counted:  # otherwise it has the operator's zones and alerts
                result = watch.track(name, result, own.zones)
            watch.rows.append((now, result.smoothed_count, name))
            results.append((name, result))
        shown = [own.show(result, view) for _, result in results]
        return widgets.figures(results), *widgets.side_by_side(shown), watch.chart()

    @widgets.in_plain_words
    def from_webcam(content: bytes | None, name: str, watch: _Watch, model: str, *choices: Any) -> Any:
        if not content or name != _WEBCAM:  # a hidden webcam goes on sending
            return gr.skip()
        picture = open_upload(content, "webcam")
        if fault := watch.fault(picture, service.frozen_after):
            return no_count(f"the picture is {fault}", watch, model)
        picture.feed, picture.time = watch.feed, watch.now()
        return show(picture, None, watch, model, *choices)

    @widgets.in_plain_words
    def from_camera(name: str, watch: _Watch, model: str, *choices: Any) -> Any:
        if name not in service.cameras:
            return gr.skip()
        if isinstance(item := service.latest(name), Result):
            return show(item.picture, item, watch, model, *choices)
        return no_count(item.reason if item else "waiting for the camera", watch, model)

    def save(watch: _Watch) -> Any:
        file = widgets.new_folder(folder) / "counts.csv"
        file.write_bytes(b"".join(map(csv_line, [("time", "smoothed_count", "model"), *watch.rows.copy()])))
        return gr.update(value=str(file), visible=True)

    def switch(name: str) -> Any:
        return gr.update(visible=name == _WEBCAM), gr.Timer(active=name != _WEBCAM), _Watch(), "", None, None

    inputs, outputs = [source, watching, *controls.inputs, sketch], [counts, marked, other, chart]
    webcam.stream(
        from_webcam, [webcam, *inputs], outputs, stream_every=_SECONDS_APART, concurrency_limit=8, **QUIET
    )
    timer.tick(from_camera, inputs, outputs, concurrency_limit=4, **QUIET)
    source.change(switch, source, [own_camera, timer, watching, counts, marked, other], **QUIET)
    prepare.click(save, watching, table, **QUIET)


def _inline(picture: Any) -> Any:
    if picture is None:
        return None
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return {"url": f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"}
