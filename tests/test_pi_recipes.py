"""Runs the Raspberry Pi's recipes as docs/cameras.md prints them, on fakes of rpicam-vid and Picamera2."""

import io
import re
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from camera_buffers import pad_rows

PAGE = (Path(__file__).parents[1] / "docs/cameras.md").read_text(encoding="utf-8")
*_, RPICAM_VID, PICAMERA2 = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def convert_to_full_range_i420(image, width, height):
    return av.VideoFrame.from_ndarray(image).to_ndarray(width=width, height=height, format="yuvj420p")


class FakeCameraModule:
    def __init__(self, image, frames):
        self.image, self.frame_indices = image, iter(range(frames))

    def create_preview_configuration(self, main):
        assert main["format"] == "YUV420"
        return {"main": main}

    def configure(self, configuration):
        self.camera_configuration = lambda: configuration

    def start(self):
        planes = convert_to_full_range_i420(self.image, *self.camera_configuration()["main"]["size"])
        self.buffer = pad_rows(planes, "i420", 64)

    @contextmanager
    def captured_request(self):
        if next(self.frame_indices, None) is None:
            raise KeyboardInterrupt
        request = SimpleNamespace(array=self.buffer.copy())
        yield request
        request.array[:] = 0  # the camera reuses the buffer


def assert_face_tracked(namespace, printed):
    assert len(printed.splitlines()) == 3
    np.testing.assert_allclose(namespace["scene"].faces.boxes / 2.5, [(178, 62, 270, 178)], atol=12)


def test_rpicam_vid_recipe_tracks_face_until_pipe_ends(astronaut, monkeypatch, capsys):
    def rpicam_vid(command, stdout):
        options = dict(pairwise(command))
        assert (options["--codec"], options["--output"], stdout) == ("yuv420", "-", subprocess.PIPE)
        frame = convert_to_full_range_i420(
            astronaut[:288].copy(), int(options["--width"]), int(options["--height"])
        ).tobytes()
        return nullcontext(SimpleNamespace(stdout=io.BytesIO(frame * 3 + frame[:1000])))

    monkeypatch.setattr(subprocess, "Popen", rpicam_vid)
    exec(RPICAM_VID, namespace := {})
    assert_face_tracked(namespace, capsys.readouterr().out)


def test_picamera2_recipe_tracks_face(astronaut, monkeypatch, capsys):
    picamera2 = SimpleNamespace(
        Picamera2=lambda: nullcontext(FakeCameraModule(astronaut[:288].copy(), 3)),
        MappedArray=lambda request, _stream, write: nullcontext(request),
    )
    monkeypatch.setitem(sys.modules, "picamera2", picamera2)
    with pytest.raises(KeyboardInterrupt):
        exec(PICAMERA2, namespace := {})
    assert_face_tracked(namespace, capsys.readouterr().out)
