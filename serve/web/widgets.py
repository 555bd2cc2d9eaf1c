"""Parts that the demo's tabs share."""

import functools
import html
import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr
import pandas as pd
from PIL import Image

from crowdzoo import CrowdzooError, Model, Result, Zone
from crowdzoo.results import drawing
from crowdzoo.results.result import DrawStyle
from crowdzoo.serve.web.service import Service

FRAME: dict[str, Any] = {"height": 420, "elem_classes": ["frame"]}
CLICKABLE: dict[str, Any] = FRAME | {
    "elem_classes": ["frame", "clickable"],
    "interactive": False,
    "show_label": False,  # it would cover the count
    "format": "jpeg",
    "buttons": ["download", "fullscreen"],
}
QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
_NO_MODEL = "None"
_SHOWN_SIDE = 1600
_MOST_CORNERS = 60


@dataclass(frozen=True)
class Controls:
    service: Service
    inputs: list[Any]
    """The model, the one to compare it with, and the view."""

    @classmethod
    def build(cls, service: Service) -> Controls:
        names = list(service.models)
        with gr.Row():
            model = gr.Dropdown(names, value=names[0], label="Model", filterable=False, min_width=220)
            other = gr.Dropdown(
                [_NO_MODEL, *names], value=_NO_MODEL, label="Compare with", filterable=False, min_width=220
            )
            view = gr.Radio(
                [("Points", "points"), ("Heat map", "heatmap")], value="points", label="View", min_width=220
            )
        return cls(service, [model, other, view])

    def models(self, model: str, other: str) -> list[Model]:
        return [self.service.model(name) for name in (model, other) if name != _NO_MODEL]

    def show_when_comparing(self, component: Any) -> None:
        self.inputs[1].change(
            lambda other: gr.update(visible=other != _NO_MODEL), self.inputs[1], component, **QUIET
        )


@dataclass
class Sketch:
    """The zone that one visitor is drawing."""

    corners: list[tuple[float, float]] = field(default_factory=list)
    limit: int | None = None
    area: float | None = None
    shown_size: tuple[int, int] = (0, 0)

    @property
    def zones(self) -> list[Zone]:
        try:
            return [Zone("zone", tuple(self.corners), area=self.area, limit=self.limit)]
        except ValueError:  # it is not a polygon yet
            return []

    def show(self, result: Result, view: DrawStyle) -> Image.Image:
        return self.mark(result.draw(view))

    def mark(self, picture: Image.Image) -> Image.Image:
        picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        drawing.draw_corners(picture, self.corners)
        self.shown_size = picture.size
        return picture


def zone_editor(picture: gr.Image) -> tuple[gr.State, list[Any]]:
    """A sketch that clicks on `picture` add to, and the events after which it has changed."""
    sketch = gr.State(Sketch())
    with (
        gr.Accordion("Zone: click three or more corners on the picture", open=False),
        gr.Row(equal_height=True),
    ):
        limit = gr.Textbox(label="Alert above, people", placeholder="No limit", min_width=130)
        area = gr.Textbox(label="Area, square metres", placeholder="Unknown", min_width=130)
        clear = gr.Button("Clear the zone", min_width=130)

    def add_corner(own: Sketch, click: gr.SelectData) -> None:
        if all(own.shown_size) and len(own.corners) < _MOST_CORNERS:
            x, y = (
                min(1, max(0, place / side)) for place, side in zip(click.index, own.shown_size, strict=True)
            )
            own.corners.append((round(x, 4), round(y, 4)))

    def set_figures(own: Sketch, people: str, metres: str) -> None:
        try:
            zone = Zone(
                "zone",
                limit=int(people) if people.strip() else None,
                area=float(metres) if metres.strip() else None,
            )
        except ValueError:
            raise gr.Error(
                "Write the limit as a whole number, and the area like 12.5.", print_exception=False
            ) from None
        own.limit, own.area = zone.limit, zone.area

    typed = [limit.blur, limit.submit, area.blur, area.submit]
    return sketch, [
        picture.select(add_corner, sketch, trigger_mode="multiple", **QUIET).success,
        gr.on(typed, set_figures, [sketch, limit, area], **QUIET).success,
        clear.click(lambda own: own.corners.clear(), sketch, **QUIET).success,
    ]


def figures(results: Sequence[tuple[str, Result]]) -> str:
    """The counts as cards, each under its model's name."""
    cards = []
    for name, result in results:
        people = result.count if result.smoothed_count is None else round(result.smoothed_count)
        cards.append(card(f"{people:,}", f"{'person' if people == 1 else 'people'}, by {name}"))
        for own in result.zones or ():
            details = [f"in {own.zone.name}"]
            details += [f"{(own.count or 0) / own.zone.area:.2f} per m²"] if own.zone.area else []
            details += [f"over the limit of {own.zone.limit}"] if own.alert else []
            cards.append(card(f"{own.count:,}", ", ".join(details), alert=own.alert))
    return cards_row(cards)


def card(figure: str, caption: str, *, alert: bool = False) -> str:
    content = f"<b>{html.escape(figure)}</b><span>{html.escape(caption)}</span>"
    return f'<div class="figure{" alert" * alert}">{content}</div>'


def cards_row(cards: Iterable[str]) -> str:
    return f'<div class="figures">{"".join(cards)}</div>'


def side_by_side(shown: Sequence[Any]) -> tuple[Any, Any]:
    """For the result and the compared one, which is empty if there is only one model."""
    return shown[0], shown[1] if len(shown) > 1 else None


def count_chart() -> gr.LinePlot:
    return gr.LinePlot(
        x="Seconds",
        y="People",
        color="Model",
        color_title="",
        label="Count over time",
        y_lim=[0, None],
        visible=False,
    )


def chart_of(rows: Iterable[tuple[float, float | None, str]]) -> Any:
    table = pd.DataFrame(list(rows), columns=["Seconds", "People", "Model"])
    top = 1 + 1.15 * float(table["People"].astype(float).fillna(0).max())
    colours = dict(zip(table["Model"].unique(), ("#f43f5e", "#0284c7"), strict=False))
    return gr.LinePlot(
        table, x="Seconds", y="People", color="Model", color_map=colours, y_lim=[0, top], visible=True
    )


def new_folder(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))


def in_plain_words(work: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(work)
    def run(*arguments: Any) -> Any:
        try:
            return work(*arguments)
        except CrowdzooError as error:
            reason = str(error)
        except OSError as error:
            logging.getLogger(__name__).error("%s", error)
            reason = f"The server could not store it: {error.strerror}"
        raise gr.Error(html.escape(f"{reason}."), title="That could not be counted", print_exception=False)

    return run
