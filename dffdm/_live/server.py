"""Serves the page on the loopback interface, and responds to each frame that it sends with a scene.

A WebSocket at /frames has its own tracker, and first receives `{"settings": ...}`. A binary message is a frame, whose
response is `{"scene": ...}`. A text message is a policy's name, or "restart" for a new tracker, and has no response.
"""

import asyncio
import math
import secrets
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from dffdm.tracker import POLICIES, Tracker

LOOPBACK = "127.0.0.1"
HEADER = struct.Struct("<IId")  # width, height, seconds; RGBA follows, so that no decoder sees what a page sends
MAX_PIXELS = 1920 * 1080
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
STATIC_FILES = {file.name: file for file in files(__package__).iterdir() if Path(file.name).suffix in CONTENT_TYPES}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serve(
    create_tracker: Callable[..., Tracker], port: int, video: Path | None, announce: Callable[[str], None]
) -> None:
    """Until Ctrl-C. `announce` gets the address."""
    # Other accounts on this machine can reach loopback too, so the address of a page with a video is a secret.
    key = secrets.token_urlsafe(16)
    with socket.create_server((LOOPBACK, port)) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/" + (f"#{key}" if video else "")
        app = make_app(create_tracker, {key: video} if video else {}, fixed_port=port != 0)
        web.run_app(app, sock=listener, access_log=None, shutdown_timeout=0.2, print=lambda _: announce(address))


def make_app(
    create_tracker: Callable[..., Tracker], videos: dict[str, Path], fixed_port: bool = False
) -> web.Application:
    """`videos` are the files that the page may play, by their keys. On a fixed port, the page waits for a restart."""

    async def get_video(request: web.Request) -> web.StreamResponse:
        if request.match_info["key"] not in videos:
            raise web.HTTPNotFound
        return web.FileResponse(videos[request.match_info["key"]])

    async def open_websocket(request: web.Request) -> web.StreamResponse:
        return await _handle_websocket(request, create_tracker, fixed_port)

    app = web.Application(middlewares=[_require_same_origin])
    app.add_routes(
        [
            web.get("/frames", open_websocket),
            web.get("/video/{key}", get_video),
            web.get("/{name:[a-z.]*}", _get_static_file),
        ]
    )
    app.on_response_prepare.append(_add_headers)
    return app


@web.middleware
async def _require_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject cross-origin requests by Origin, and DNS rebinding by Host."""
    host = request.headers.get("Host", "")
    name, _, port = host.partition(":")
    if name not in (LOOPBACK, "localhost") or (port and not port.isdecimal()):
        raise web.HTTPForbidden(text=f"Host must be {LOOPBACK} or localhost")
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        raise web.HTTPForbidden(text="cross-origin requests are not allowed")
    return await handler(request)


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


async def _get_static_file(request: web.Request) -> web.StreamResponse:
    name = request.match_info["name"] or "index.html"
    if name not in STATIC_FILES:
        raise web.HTTPNotFound
    return web.Response(text=STATIC_FILES[name].read_text("utf-8"), content_type=CONTENT_TYPES[Path(name).suffix])


async def _handle_websocket(
    request: web.Request, create_tracker: Callable[..., Tracker], fixed_port: bool
) -> web.StreamResponse:
    # aiohttp rejects a message that reaches this size from its header, without reading it.
    connection = web.WebSocketResponse(max_msg_size=HEADER.size + 4 * MAX_PIXELS + 1, compress=False)
    await connection.prepare(request)
    tracker = create_tracker()
    has_details = tracker.detector.landmark_estimator is not None
    settings = {"policy": tracker.policy, "details": has_details, "fixed_port": fixed_port}
    with suppress(ConnectionResetError):  # the page was closed while it awaited a response
        await connection.send_json({"settings": settings})
        async for message in connection:
            if message.type is WSMsgType.BINARY and _is_frame(message.data):
                await connection.send_json({"scene": await asyncio.to_thread(_track_frame, tracker, message.data)})
            elif message.type is WSMsgType.TEXT and message.data in POLICIES:
                tracker.policy = message.data
            elif message.type is WSMsgType.TEXT and message.data == "restart":
                tracker = create_tracker(policy=tracker.policy)
            else:
                await connection.close(code=WSCloseCode.UNSUPPORTED_DATA, message=b"invalid frame or command")
    return connection


def _is_frame(message: bytes) -> bool:
    return len(message) > HEADER.size and len(message) == HEADER.size + 4 * math.prod(HEADER.unpack_from(message)[:2])


def _track_frame(tracker: Tracker, message: bytes) -> dict[str, Any]:
    width, height, time = HEADER.unpack_from(message)
    start = perf_counter()
    scene = tracker.update(np.frombuffer(message, np.uint8, offset=HEADER.size).reshape(height, width, 4), time)
    return {"milliseconds": (perf_counter() - start) * 1e3, **scene.to_dict()}
