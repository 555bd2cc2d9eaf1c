"""The HTTP API. An upload is held in memory until it is answered, and never stored."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crowdzoo import CrowdzooError, ImageError, Zone
from crowdzoo.errors import TooLargeError
from crowdzoo.results.zones import zones_of_one
from crowdzoo.serve.web.metrics import Metrics
from crowdzoo.serve.web.schema import Prediction, Problem
from crowdzoo.serve.web.service import Service, open_upload
from crowdzoo.serve.web.zone_files import zones_in

_UPLOAD_SECONDS = 60
_MOST_FIELDS = 4  # read only to say what is wrong with them
_FILE_ONLY = (
    "The form takes one file and its zones, as in curl -F file=@photo.jpg -F zones=@zones.json. "
    "Options go in the address: ?model=NAME"
)
_ZONES = "A zone file, used in place of the server's."
_FILE = {"type": "string", "format": "binary"}
_BODY = {
    "required": True,
    "content": {
        "image/*": {"schema": _FILE},
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "required": ["file"],
                "properties": {"file": _FILE, "zones": _FILE | {"description": _ZONES}},
            }
        },
    },
}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "Not an image, a damaged one, or a model that is not offered.",
        408: "The upload took too long.",
        413: "Too many bytes or pixels.",
        422: "An unknown option, a value that it cannot take, or zones that cannot be used.",
        503: "Busy. Try again after Retry-After seconds.",
    }.items()
}


def add_api(app: FastAPI, service: Service, queue: int) -> None:
    metrics = Metrics(service)
    backend = service.model(None).backend
    workers = ThreadPoolExecutor(backend.lanes + 1, "crowdzoo-api")  # one decodes while another counts

    def count(content: bytes, name: str, sent: list[bytes], model: str | None, scale: float | None) -> str:
        zones = _checked_zones(sent, name) if sent else service.zones or None
        result = service.model(model).predict(open_upload(content, name, scale), scale=scale, zones=zones)
        return json.dumps(result.to_dict())

    async def answer(request: Request, model: str | None, scale: float | None) -> Response:
        if unknown := request.query_params.keys() - {"model", "scale", "zones", "token"}:
            raise HTTPException(422, f"Unknown option {min(unknown)!r}. Known: model, scale, zones")
        if metrics.held >= queue:  # before the body is read, so that the queue's length bounds the memory
            raise HTTPException(503, "busy", {"Retry-After": "1"})
        metrics.held += 1
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                content, name, zones = await _read_upload(request)
            zones += map(str.encode, request.query_params.getlist("zones"))
            line = await asyncio.get_running_loop().run_in_executor(
                workers, count, content, name, zones, model, scale
            )
        except TimeoutError:
            raise HTTPException(408, "The upload took too long") from None
        except ClientDisconnect:
            raise HTTPException(400, "The upload was cut short") from None
        except TooLargeError as error:
            raise HTTPException(413, str(error)) from None
        except ImageError as error:
            raise HTTPException(400, str(error)) from None
        except CrowdzooError as error:
            is_offered = model is None or model in service.models
            raise HTTPException(500 if is_offered else 400, str(error)) from None
        finally:
            metrics.held -= 1
        return Response(line, media_type="application/json")

    @app.post(
        "/v1/predict", openapi_extra={"requestBody": _BODY}, response_model=Prediction, responses=_PROBLEMS
    )
    async def predict(
        request: Request,
        model: Annotated[str | None, Query(description="One of /v1/models. By default the first.")] = None,
        scale: Annotated[float | None, Query(ge=0.01, le=4)] = None,
        zones: Annotated[str | None, Query(description=f"{_ZONES} As JSON, or else in the form.")] = None,
    ) -> Response:
        """Count the people in an image, sent as the body or as a form's file."""
        started, status = time.perf_counter(), 500
        try:
            response, status = await answer(request, model, scale), 200
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            metrics.record(status, time.perf_counter() - started)
        return response

    @app.get("/v1/predict", include_in_schema=False)
    async def wrong_method() -> None:  # or the demo, which takes all other paths, would say 404
        raise HTTPException(405, "POST an image here", {"Allow": "POST"})

    @app.exception_handler(RequestValidationError)
    async def in_one_line(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"detail": f"{first['loc'][-1]}: {first['msg']}"}, 422)

    @app.get("/v1/models")
    async def models() -> list[dict[str, str]]:
        """The models on offer."""
        return [
            {"name": name, "description": model.config.description} for name, model in service.models.items()
        ]

    @app.get("/v1/cameras")
    async def cameras() -> list[dict[str, Any]]:
        """Each listed camera's newest result or outage."""
        latest = {name: service.latest(name) for name in service.cameras}
        return [
            item.to_dict() if item else {"source": name, "status": "waiting", "count": None}
            for name, item in latest.items()
        ]

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, str]:
        """Needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _read_upload(request: Request) -> tuple[bytes, str, list[bytes]]:
    """The picture, its name, and the zone files that came with it."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return await request.body(), "upload", []
    async with request.form(max_files=_MOST_FIELDS, max_fields=_MOST_FIELDS) as form:
        files = [value for key, value in form.multi_items() if key != "zones"]
        if not files:
            raise HTTPException(400, "The form has no file")
        if len(files) > 1 or not isinstance(file := files[0], UploadFile):
            raise HTTPException(400, _FILE_ONLY)
        zones = [one.encode() if isinstance(one, str) else await one.read() for one in form.getlist("zones")]
        return await file.read(), file.filename or "upload", zones


def _checked_zones(sent: list[bytes], source: str) -> list[Zone]:
    if len(sent) > 1:
        raise HTTPException(422, "zones is given twice")
    try:
        zones = zones_in(sent[0])
        zones_of_one(zones, source)
    except CrowdzooError as error:
        raise HTTPException(422, str(error).encode(errors="replace").decode()) from None
    return zones
