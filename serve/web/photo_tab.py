"""A photo is counted as soon as it, or any choice, changes."""

import json
from pathlib import Path
from typing import Any

import gradio as gr

from crowdzoo import CrowdzooError
from crowdzoo.results.result import DrawStyle
from crowdzoo.results.zones import write_zones
from crowdzoo.scenes import draw_scene
from crowdzoo.serve.web import widgets
from crowdzoo.serve.web.service import open_upload
from crowdzoo.serve.web.widgets import CLICKABLE, FRAME, QUIET, Controls, Sketch


def build(controls: Controls, folder: Path) -> None:
    counts = gr.HTML(padding=False, elem_id="photo-counts")
    with gr.Row():
        photo: Any = gr.Image(
            label="Your photo", sources=["upload", "clipboard"], buttons=[], elem_id="photo", **FRAME
        )
        marked = gr.Image(label="Result", elem_id="photo-result", **CLICKABLE)
        other = gr.Image(label="Compared", visible=False, elem_id="photo-compared", **CLICKABLE | FRAME)
    # Gradio's own reading would decode it twice, and has no words for a damaged file.
    photo.preprocess = lambda payload: payload and payload.path
    controls.show_when_comparing(other)
    sketch, zone_changes = widgets.zone_editor(marked)
    with gr.Row():
        example = gr.Button("Try a drawn example")
        points = gr.DownloadButton("Download the points", interactive=False)
        zone_file = gr.DownloadButton("Download the zone", interactive=False)
    nothing = ("", None, None, gr.update(interactive=False), gr.update(interactive=False))

    @widgets.in_plain_words
    def count(path: str | None, model: str, compared: str, view: DrawStyle, own: Sketch) -> Any:
        if not path:
            return nothing
        if not Path(path).is_file():
            raise CrowdzooError("That upload has been deleted. Upload it again")
        picture, models = open_upload(path, Path(path).name), controls.models(model, compared)
        results = [(one.config.name, one.predict(picture, zones=own.zones or None)) for one in models]
        out = widgets.new_folder(folder)
        (out / "points.jsonl").write_text(
            "".join(json.dumps({"model": n} | r.to_dict()) + "\n" for n, r in results)
        )
        (out / "zones.json").write_text(write_zones(own.zones))
        shown = [gr.update(value=own.show(result, view), label=name) for name, result in results]
        return (
            widgets.figures(results),
            *widgets.side_by_side(shown),
            gr.update(value=str(out / "points.jsonl"), interactive=True),
            gr.update(value=str(out / "zones.json"), interactive=bool(own.zones)),
        )

    def draw_example() -> str:
        file = widgets.new_folder(folder) / "drawn-crowd.jpg"
        draw_scene(160, 1024, 768, seed=4)[0].save(file, quality=92)
        return str(file)

    outputs = [counts, marked, other, points, zone_file]
    for trigger in (photo.change, *(control.change for control in controls.inputs), *zone_changes):
        counted = trigger(
            count,
            [photo, *controls.inputs, sketch],
            outputs,
            concurrency_id="photo",
            trigger_mode="always_last",
            **QUIET,
        )
        counted.failure(lambda: nothing, None, outputs, **QUIET)  # the last photo's count must not stay up
    example.click(draw_example, None, photo, **QUIET)
