"""What a visitor may ask for. Left to itself, Gradio fetches any URL that a request calls a file."""

import hmac
import ipaddress
import json
import re
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE = "crowdzoo_token"
_VIDEO_FACTOR = 10
_MOST_STORED = 10  # uploads of the largest size
_UPLOAD, _FILE = "/gradio_api/upload", "/gradio_api/file="
_POSTED = re.compile(
    r"/v1/predict|/v1/site/(acknowledge|accept-view|test)"
    r"|/gradio_api/(upload|queue/join|run/predict/?|cancel|reset/?|stream/\w+(/close)?)"
)
_FETCHED = re.compile(
    r"/gradio_api/(file=.*|info/?|app_id/?|queue/data|upload_progress|heartbeat/.+)|/(?!gradio_api/).*"
)
_HEADERS = {
    # So that the page asks no other host for anything.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(
        self, app: ASGIApp, *, token: str | None, local_only: bool, upload_bytes: int, uploads: Path
    ) -> None:
        self._app, self._token, self._local_only = app, token, local_only
        self._upload_bytes, self._uploads = upload_bytes, uploads.resolve()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request, path = Request(scope), scope["path"]
        app: ASGIApp = self._app
        try:
            app = self._admit(request) or app
            self._check_route(request.method, path)
            receive = self._limited(request, receive)
            if request.method == "POST" and path.startswith("/gradio_api/") and path != _UPLOAD:
                receive = await self._inspected(scope, receive)
        except ClientDisconnect:
            return None
        except HTTPException as error:
            app = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        return await app(scope, receive, send_with_headers)

    def _admit(self, request: Request) -> Response | None:
        """A browser brings the token once, in the address, and is given a cookie for it."""
        # A web page can point a name of its own at 127.0.0.1, or post to it from elsewhere.
        origin = request.headers.get("origin", "://" + request.url.netloc).partition("://")[2]
        if self._local_only and not (
            is_loopback(request.url.hostname or "") and origin == request.url.netloc
        ):
            raise HTTPException(
                403, "This server answers on localhost only. Behind a proxy, give it a --token."
            )
        if not self._token or request.scope["path"] in ("/health", "/ready"):
            return None
        linked = request.query_params.get("token", "").replace(" ", "+")  # in a query, + reads as a space
        if request.scope["path"] in ("/", "/dashboard") and self._is_token(linked):
            response = RedirectResponse("." + request.scope["path"], 303)
            response.set_cookie(_COOKIE, self._token, httponly=True, samesite="lax")
            return response
        bearer = re.sub(r"(?i)^bearer +", "", request.headers.get("authorization", ""))
        if self._is_token(bearer) or self._is_token(request.cookies.get(_COOKIE)):
            return None
        advice = "Open /?token=TOKEN, or send the header Authorization: Bearer TOKEN"
        raise HTTPException(401, f"This server needs its token. {advice}", {"WWW-Authenticate": "Bearer"})

    def _is_token(self, given: str | None) -> bool:
        return bool(given and self._token and hmac.compare_digest(given.encode(), self._token.encode()))

    def _check_route(self, method: str, path: str) -> None:
        known = (_POSTED if method == "POST" else _FETCHED).fullmatch(path)
        if not known or (path.startswith(_FILE) and not self._is_upload(path.removeprefix(_FILE))):
            raise HTTPException(404, "Not Found")
        if path == _UPLOAD and self._stored_bytes() > _MOST_STORED * _VIDEO_FACTOR * self._upload_bytes:
            raise HTTPException(503, "busy", {"Retry-After": "60"})

    def _limited(self, request: Request, receive: Receive) -> Receive:
        limit, seen = self._upload_bytes * (_VIDEO_FACTOR if request.scope["path"] == _UPLOAD else 1), 0
        too_large = HTTPException(413, f"The upload is over this server's limit of {limit // 10**6} MB")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large

        async def counted() -> Message:
            nonlocal seen
            message = await receive()
            if (seen := seen + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        return counted

    async def _inspected(self, scope: Scope, receive: Receive) -> Receive:
        """Every file that an event names must be one that was uploaded."""
        body = await Request(scope, receive).body()
        try:
            json.loads(body or b"{}", object_hook=self._check_file)
        except ValueError, RecursionError:
            raise HTTPException(400, "The request is not JSON") from None
        waiting = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return replay

    def _check_file(self, table: dict[str, Any]) -> dict[str, Any]:
        if table.get("path") is not None and not self._is_upload(str(table["path"])):
            raise HTTPException(400, "Only uploaded files can be counted")
        return table

    def _is_upload(self, path: str) -> bool:
        """By its text first. Windows sends its user's login to any host whose share it is asked about."""
        return (
            "\0" not in path
            and Path(path).is_relative_to(self._uploads)
            and ".." not in Path(path).parts
            and Path(path).resolve().is_relative_to(self._uploads)
        )

    def _stored_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._uploads.rglob("*") if file.is_file())
