"""The Gradio page: the controls that its tabs share, and its look. Each tab's script is in `page/`."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from crowdzoo.serve.web.calls import dispatcher
from crowdzoo.serve.web.live_tab import LiveTab
from crowdzoo.serve.web.photo_tab import PhotoTab
from crowdzoo.serve.web.service import Service
from crowdzoo.serve.web.uploads import Files
from crowdzoo.serve.web.video_tab import VideoTab
from crowdzoo.serve.web.zone_files import ZoneFiles

_PAGE = Path(__file__).with_name("page")
_HEADER = """<div class="brand"><span class="mark"></span><h1>crowdzoo</h1></div>
<p class="lead">Count a crowd and mark every head.</p>"""
_FOOTER = """<p class="note">Counts are estimates, and are least reliable on close-ups.
A range holds the true count nine times in ten.
An upload is deleted half an hour after its last use. <a href="openapi.json">OpenAPI description</a></p>"""


def mount_demo(app: FastAPI, service: Service, folder: Path) -> None:
    files, names = Files(folder), list(service.models)
    answer = dispatcher(
        photo=PhotoTab(service, files),
        video=VideoTab(service, files),
        live=LiveTab(service, files),
        zones=ZoneFiles(files),
    )
    with gr.Blocks(title="crowdzoo", analytics_enabled=False) as page:
        gr.HTML(_HEADER, padding=False)
        _controls(names)
        for tab in ("photo", "video", "live"):
            with gr.Tab(tab.title(), render_children=True):
                gr.HTML(
                    html_template=(_PAGE / f"{tab}.html").read_text("utf-8"),
                    js_on_load=f"{_module(tab)}.then((tab) => tab.start(element, props))",
                    apply_default_css=False,
                    elem_id=tab,
                    model=names[0],
                    cameras=list(service.cameras),
                )
        gr.HTML(_FOOTER, padding=False, elem_id="notes")
        # Not queued: the page itself drops an answer that it no longer wants, and nobody waits behind it.
        gr.api(answer, api_name="predict", queue=False, api_visibility="undocumented")
    # The stock themes fetch their fonts from Google.
    theme = gr.themes.Base(
        primary_hue="rose",
        secondary_hue="rose",
        neutral_hue="zinc",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    app.mount("/page", StaticFiles(directory=_PAGE, follow_symlink=True))  # as some installers link files
    gr.mount_gradio_app(
        app,
        page.queue(api_open=False),
        "/",
        theme=theme,
        head='<link rel="stylesheet" href="page/demo.css">',
        favicon_path=str(Path(__file__).with_name("icon.svg")),
        footer_links=[],
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
    )


def _controls(names: list[str]) -> None:
    with gr.Row(elem_id="controls"):
        model = gr.Dropdown(names, value=names[0], label="Model", filterable=False, min_width=220)
        other = gr.Dropdown(
            ["None", *names], value="None", label="Compare with", filterable=False, min_width=220
        )
        view = gr.Radio(
            [("Points", "points"), ("Heat map", "heatmap")], value="points", label="View", min_width=220
        )
    for control in (model, other, view):
        control.change(
            None,
            [model, other, view],
            js=f"(...chosen) => {{ {_module('choices')}.then((choices) => choices.choose(...chosen)) }}",
        )


def _module(name: str) -> str:
    return f"import(new URL('page/{name}.js', document.baseURI))"
