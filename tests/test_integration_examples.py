"""Runs the examples of docs/integration.md as they are printed."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from systems import to_native_path

from dffdm._geometry import boxes

PAGE = (Path(__file__).parents[1] / "docs/integration.md").read_text(encoding="utf-8")
EXAMPLES = {
    section.partition("\n")[0]: match[1]
    for section in re.split(r"\n#+ ", PAGE)
    if (match := re.search(r"```python\n(.*?)```", section, re.DOTALL))
}
HOPPER_FACE = np.array([172, 108, 352, 330])


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, hopper):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in ("me.jpg", "photos/me.jpg"):
        Image.fromarray(hopper).save(name)
    Image.new("L", (80, 60)).save("photos/wall.jpg")


def write_script(heading):
    Path("example.py").write_text(EXAMPLES[heading], encoding="utf-8")
    return "example.py"


def is_hopper(box):
    return boxes.compute_iou(np.array(box, float), HOPPER_FACE) > 0.6


def test_every_example_is_run():
    assert PAGE.count("```python") == len(EXAMPLES) == 9


def test_opencv_loop(hopper):
    clip = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (512, 600))
    for _ in range(3):
        clip.write(hopper[..., ::-1].copy())
    clip.release()
    names = runpy.run_path(write_script("An OpenCV loop"))
    assert is_hopper([names[side] for side in ("x1", "y1", "x2", "y2")])


def test_web_service():
    client = runpy.run_path(write_script("A web service"))["app"].test_client()
    assert is_hopper(client.post("/faces", data=Path("me.jpg").read_bytes()).json[0]["box"])
    response = client.post("/faces", data=b"me.jpg")
    assert response.status_code == 400 and "not an image" in response.json["error"]


@pytest.mark.parametrize("heading", ["A process pool", "Dask"])
def test_many_files(heading):
    result = subprocess.run([sys.executable, write_script(heading)], capture_output=True, text=True, timeout=120)
    assert (result.stdout.splitlines(), result.stderr) == (
        [to_native_path("photos/me.jpg 1"), to_native_path("photos/wall.jpg 0")],
        "",
    )


def test_from_mediapipe():
    names = runpy.run_path(write_script("From MediaPipe's Face Detector"))
    assert is_hopper(boxes.from_xywh(np.array([names[key] for key in ("origin_x", "origin_y", "width", "height")])))
    assert ((names["keypoints"] > 0.2) & (names["keypoints"] < 0.7)).all()


def test_from_face_landmarker(hopper):
    Image.fromarray(hopper).rotate(20).save("me.jpg")
    names = runpy.run_path(write_script("From MediaPipe's Face Landmarker"))
    assert names["landmarks"].shape == (68, 2) and ((names["landmarks"] > 0.1) & (names["landmarks"] < 0.8)).all()
    assert max(names["blendshapes"][name] for name in ("eyeBlinkLeft", "eyeBlinkRight", "jawOpen")) < 0.5
    dx, dy = (names["landmarks"][45] - names["landmarks"][36]) * (512, 600)
    np.testing.assert_allclose(names["rotation"][:2, 0], np.array([dx, -dy]) / np.hypot(dx, dy), atol=0.1)


def test_from_dlib():
    names = runpy.run_path(write_script("From dlib's 68 points"))
    left, right = (eye.mean(0) for eye in names["eyes"])
    assert left[0] < names["nose_x"] < right[0] and max(left[1], right[1]) < names["nose_y"] < HOPPER_FACE[3]
    assert names["closed"].tolist() == [False, False]


def test_from_yunet():
    (row,) = runpy.run_path(write_script("From YuNet"))["rows"]
    assert len(row) == 15 and is_hopper(boxes.from_xywh(row)) and row[4] < row[6] and 0.5 < row[14] <= 1


def test_from_face_recognition():
    ((top, right, bottom, left),) = runpy.run_path(write_script("From face_recognition"))["locations"]
    assert is_hopper([left, top, right, bottom])
