"""Whether the server is doing its work, where /health only says that it runs."""

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from crowdzoo import Result
from crowdzoo.serve.web.service import Service


def add_readiness(app: FastAPI, service: Service) -> None:
    @app.head("/ready", include_in_schema=False)
    @app.get(
        "/ready", responses={503: {"description": "A camera has no count, or the history is not written."}}
    )
    async def ready() -> JSONResponse:
        """Needs no token, and so names no camera."""
        counting = sum(isinstance(service.latest(name), Result) for name in service.cameras)
        is_ready = counting == len(service.cameras) and (not service.venue or service.venue.is_recording)
        answer = {"status": "ready" if is_ready else "not ready", "cameras": len(service.cameras)}
        return JSONResponse(answer | {"counting": counting}, 200 if is_ready else 503)
