"""Runs `dffdm live` and a headless Chromium with a fake camera."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import sync_playwright

OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
ALLOW_CAMERA = "--use-fake-ui-for-media-stream"
FAKE_CAMERA = "--use-fake-device-for-media-stream"
RATE = 5
CODECS = {".y4m": "rawvideo", ".webm": "libvpx", ".mp4": "libx264"}


def write_clip(path, frames, **muxer_options):
    with av.open(path, "w", options=muxer_options) as file:
        stream = file.add_stream(CODECS[path.suffix], RATE, width=frames[0].shape[1], height=frames[0].shape[0])
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        file.mux(stream.encode(None))
    return path


def make_camera_flags(directory, pixels):
    """Chromium's flags."""
    return [
        ALLOW_CAMERA,
        FAKE_CAMERA,
        f"--use-file-for-fake-video-capture={write_clip(directory / 'camera.y4m', [pixels] * 2)}",
    ]


@contextmanager
def run_server(directory, *arguments):
    """The process, with its `address`. It must store nothing, report no error and end at Ctrl-C."""
    (home := directory / "home").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "dffdm", "live", "--no-browser", *map(str, arguments)]
    environment = os.environ | {"HOME": str(home), "TMPDIR": str(home)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=environment, text=True, **pipes) as server:
        try:
            server.address = server.stdout.readline().split()[1]
            assert server.address.startswith("http://127.0.0.1:")
            yield server
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=20)[1], server.returncode) == ("", 0)
        finally:
            server.kill()
    assert not list(home.iterdir())


@contextmanager
def open_page(*flags):
    """A blank page, which must send requests to one server only and raise no error."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE_FLAGS, *flags])
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        requested_urls, errors = [], []
        page.on("request", lambda request: requested_urls.append(request.url.removeprefix("blob:")))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors
    assert all(url.startswith((requested_urls[0].partition("#")[0], "data:")) for url in requested_urls)


def save_screenshot(page, name):
    if directory := os.environ.get("DFFDM_SCREENSHOTS"):
        page.wait_for_timeout(1000)  # for the avatar to settle
        page.screenshot(path=Path(directory, f"{name}.png"), full_page=True)
