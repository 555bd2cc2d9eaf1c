"""A site's dashboard, and the routes behind it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Response
from fastapi.responses import FileResponse, HTMLResponse

from crowdzoo import CrowdzooError
from crowdzoo.predictor.venue import Venue
from crowdzoo.sinks.venue.report import figures_of, page_of

_FRESH = {"Cache-Control": "no-store"}
_Field = Annotated[str, Body(embed=True, max_length=200)]


def add_dashboard(app: FastAPI, venue: Venue, *, read_only: bool) -> None:
    def may_act() -> None:
        if read_only:
            raise HTTPException(403, "A public server's dashboard only shows. Give the server a token.")

    for path, name in {"": "html", ".css": "css", ".js": "js"}.items():
        app.get(f"/dashboard{path}", include_in_schema=False)(_file(f"dashboard.{name}"))
    app.get("/dashboard.svg", include_in_schema=False)(_file("icon.svg"))

    @app.get("/v1/site")
    def site(response: Response) -> dict[str, Any]:
        """Cameras and totals, worst first, with the incidents that stand and the last events."""
        response.headers.update(_FRESH)
        return venue.status() | {"read_only": read_only}

    @app.get("/v1/site/picture", response_class=Response)
    def picture(camera: str) -> Response:
        """A camera's last picture, with its points and zones."""
        if not (jpeg := venue.picture(camera)):
            raise HTTPException(404, "There is no such camera, or it has given no picture yet")
        return Response(jpeg, media_type="image/jpeg", headers=_FRESH)

    @app.get("/v1/site/report", response_class=HTMLResponse)
    def report(start: Annotated[str, Query(alias="from")] = "", to: str = "") -> str:
        """The page of `crowdzoo report --config`."""
        return page_of(venue.site, _or(400, lambda: figures_of(venue.site, start or None, to or None)))

    @app.post("/v1/site/acknowledge", status_code=204, dependencies=[Depends(may_act)])
    def acknowledge(incident: _Field, by: _Field = "") -> None:
        """Stop an incident's reminders and sound. It stands until it is over."""
        _or(404, lambda: venue.acknowledge(incident, by))

    @app.post("/v1/site/accept-view", status_code=204, dependencies=[Depends(may_act)])
    def accept_view(camera: _Field) -> None:
        """Count a moved camera as it now points."""
        _or(404, lambda: venue.accept_view(camera))

    @app.post("/v1/site/test", dependencies=[Depends(may_act)])
    def test() -> dict[str, Any]:
        """Send a test event to every webhook."""
        return venue.send_test().to_dict()


def _file(name: str) -> Callable[[], Response]:
    return lambda: FileResponse(Path(__file__).with_name(name), headers={"Cache-Control": "no-cache"})


def _or[Answer](status: int, work: Callable[[], Answer]) -> Answer:
    try:
        return work()
    except CrowdzooError as error:
        raise HTTPException(status, str(error)) from None
