"""The server of `dffdm live`, without a browser."""

import asyncio

import numpy as np
import pytest
from aiohttp import ClientError, WSCloseCode, WSServerHandshakeError
from aiohttp.test_utils import TestClient, TestServer

from dffdm import Tracker
from dffdm._live import server
from dffdm.detector import Detector


def run_client(scenario, videos=None, create_tracker=Tracker):
    async def run():
        app = server.make_app(create_tracker, videos or {})
        async with TestClient(TestServer(app)) as client:
            await scenario(client)

    asyncio.run(run())


def pack_frame(pixels):
    height, width = pixels.shape[:2]
    return server.HEADER.pack(width, height, 0) + np.dstack([pixels, pixels[..., 0]]).tobytes()


async def connect(client):
    connection = await client.ws_connect("/frames", origin=str(client.make_url("")))
    assert await connection.receive_json() == {"settings": {"policy": "largest", "details": False, "fixed_port": False}}
    return connection


async def request_scene(connection, pixels):
    await connection.send_bytes(pack_frame(pixels))
    return (await connection.receive_json())["scene"]


def test_each_connection_has_separate_tracker(astronaut):
    async def scenario(client):
        for _ in range(2):
            scene = await request_scene(await connect(client), astronaut)
            assert scene["events"][0] == {"kind": "entered", "id": 1}
            np.testing.assert_allclose(scene["faces"][0]["box"], (178, 62, 270, 178), atol=20)

    run_client(scenario)


def test_policy_change_keeps_tracker_and_restart_keeps_policy(astronaut):
    detector, trackers = Detector(), []

    def create_tracker(**changes):
        trackers.append(Tracker(detector, **changes))
        return trackers[-1]

    async def scenario(client):
        connection = await connect(client)
        await request_scene(connection, astronaut)
        await connection.send_str("speaking")
        scene = await request_scene(connection, astronaut)
        assert (scene["target"], scene["events"]) == (1, [])
        await connection.send_str("restart")
        assert not (await request_scene(connection, np.zeros_like(astronaut)))["present"]

    run_client(scenario, create_tracker=create_tracker)
    assert [tracker.policy for tracker in trackers] == ["speaking"] * 2


def test_only_static_files_and_given_video_are_served(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(b"clip")

    async def scenario(client):
        for name in ("", "page.js", "page.css"):
            response = await client.get(f"/{name}")
            assert response.status == 200
            assert "default-src 'self'" in response.headers["Content-Security-Policy"]
        assert await (await client.get("/video/key")).read() == b"clip"
        for path in ("/server.py", "/video/guess", "/video/clip.mp4"):
            assert (await client.get(path)).status == 404

    run_client(scenario, {"key": tmp_path / "clip.mp4"})


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
    ],
)
def test_other_origins_and_hosts_are_rejected(headers):
    async def scenario(client):
        assert (await client.get("/", headers=headers)).status == 403
        with pytest.raises(WSServerHandshakeError, match="403"):
            await client.ws_connect("/frames", headers=headers)

    run_client(scenario)


@pytest.mark.parametrize(
    "content", ["loudest", b"", b"short", server.HEADER.pack(0, 0, 0), server.HEADER.pack(9, 9, 0) + b"1234"]
)
def test_invalid_message_closes_connection(content):
    async def scenario(client):
        connection = await connect(client)
        await (connection.send_str if isinstance(content, str) else connection.send_bytes)(content)
        assert (await connection.receive()).data == WSCloseCode.UNSUPPORTED_DATA

    run_client(scenario)


def test_oversized_frame_is_rejected_and_server_continues():
    async def gets_response(client, height):
        connection = await connect(client)
        try:
            await connection.send_bytes(pack_frame(np.zeros((height, 1920, 3), np.uint8)))
        except ClientError, ConnectionError:
            return False
        return isinstance((await connection.receive()).data, str)

    async def scenario(client):
        assert not await gets_response(client, 1081)
        assert await gets_response(client, 1080)

    run_client(scenario)
