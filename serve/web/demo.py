"""The Gradio page: the controls that its tabs share, and its look."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI

from crowdzoo.serve.web import live_tab, photo_tab, video_tab
from crowdzoo.serve.web.service import Service
from crowdzoo.serve.web.widgets import Controls

_WAITING_EVENTS = 32
_HEADER = """<div class="brand"><span class="mark"></span><h1>crowdzoo</h1></div>
<p class="lead">Count a crowd and mark every head.</p>"""
_FOOTER = """<p class="note">Counts are estimates, and are least reliable on close-ups.
Uploads are deleted after half an hour. <a href="openapi.json">OpenAPI description</a></p>"""


def mount_demo(app: FastAPI, service: Service, folder: Path) -> None:
    with gr.Blocks(title="crowdzoo", analytics_enabled=False) as page:
        gr.HTML(_HEADER, padding=False)
        controls = Controls.build(service)
        with gr.Tab("Photo"):
            photo_tab.build(controls, folder)
        with gr.Tab("Video"):
            video_tab.build(controls, folder)
        with gr.Tab("Live"):
            live_tab.build(controls, folder)
        gr.HTML(_FOOTER, padding=False)
    # The stock themes fetch their fonts from Google.
    theme = gr.themes.Base(
        primary_hue="rose",
        secondary_hue="rose",
        neutral_hue="zinc",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    gr.mount_gradio_app(
        app,
        page.queue(max_size=_WAITING_EVENTS, api_open=False),
        "/",
        theme=theme,
        css=Path(__file__).with_name("demo.css").read_text(),
        favicon_path=str(Path(__file__).with_name("icon.svg")),
        footer_links=[],
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
    )
